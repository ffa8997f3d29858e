//! Chooses a proxy from the usual variables, and opens a tunnel through it.
//!
//! ureq's own choice ignores the URL's scheme, proxies loopback, and reads little of `no_proxy`.
//! Its tunnel fails on an answer with over 20 headers, and on any 2xx but 200.

use std::net::IpAddr;
use std::time::Instant;

use percent_encoding::percent_decode_str;
use ureq::Error;
use ureq::http::Uri;
use ureq::unversioned::transport::{ConnectionDetails, Transport};

use super::transport::{Link, left};
use super::{USER_AGENT, basic_token, host_and_port, is_https, port};
use crate::config::{Secret, bare_host, is_loopback};

pub(super) struct Proxy {
    /// Without the login.
    pub(super) url: Uri,
    /// `user:password`, percent-decoded.
    pub(super) login: Option<Secret>,
    /// The variable that named it.
    pub(super) variable: &'static str,
}

impl Proxy {
    /// A variable that does not apply to `target` is never parsed, so it cannot refuse a start.
    pub(super) fn choose(
        target: &Uri,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        let host = bare_host(target.host().unwrap_or_default());
        let exempt = ["no_proxy", "NO_PROXY"].into_iter().filter_map(&variable).any(|list| {
            list.split([',', ' ', '\t', '\n']).any(|entry| exempts(entry, &host, port(target)))
        });
        if exempt || is_loopback(&host) {
            return Ok(None);
        }
        let by_scheme = if is_https(target) {
            ["https_proxy", "HTTPS_PROXY"]
        } else {
            ["http_proxy", "HTTP_PROXY"]
        };
        let named = by_scheme.into_iter().chain(["all_proxy", "ALL_PROXY"]).find_map(|name| {
            Some((name, variable(name).filter(|value| !value.trim().is_empty())?))
        });
        let Some((name, value)) = named else { return Ok(None) };
        // The value stays out of the message: where it cannot be parsed, neither can its password.
        Self::parse(name, value.trim()).map(Some).map_err(|problem| {
            format!(
                "{name} {problem}: set it to http://[user:password@]host:port, or list {host} in \
                 no_proxy to connect directly"
            )
        })
    }

    fn parse(variable: &'static str, value: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = value.split_once("://").unwrap_or(("http", value));
        let scheme = scheme.to_ascii_lowercase();
        if scheme.starts_with("socks") {
            return Err("names a SOCKS proxy, and only HTTP proxies are supported");
        }
        let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let address = address.trim_end_matches('/');
        let url = (format!("{scheme}://{address}").parse::<Uri>().ok())
            .filter(|_| matches!(scheme.as_str(), "http" | "https"))
            .filter(|url| url.host().is_some_and(|host| !host.is_empty()))
            // The parser lets a port that is out of range, or not a number, pass as no port.
            .filter(|url| url.host() == Some(address) || host_and_port(url) == address)
            .ok_or("is not the URL of an HTTP proxy")?;
        let login =
            (!login.is_empty()).then(|| Secret::new(percent_decode_str(login).decode_utf8_lossy()));
        Ok(Self { url, login, variable })
    }

    /// A refusal is an [`Error::StatusCode`].
    pub(super) fn open_tunnel(&self, link: &mut Link, to: &ConnectionDetails) -> Result<(), Error> {
        let started = Instant::now();
        let target = host_and_port(to.uri);
        let login = (self.login.as_ref())
            .map(|login| format!("Proxy-Authorization: Basic {}\r\n", basic_token(login)))
            .unwrap_or_default();
        let request = format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: {USER_AGENT}\r\n{login}\r\n"
        );
        link.write_all(request.as_bytes(), to.timeout, started)?;
        loop {
            if !link.await_input(left(to.timeout, started))? {
                return Err(Error::Io(std::io::ErrorKind::UnexpectedEof.into()));
            }
            let input = link.buffers().input();
            let mut headers = [httparse::EMPTY_HEADER; 128];
            let mut answer = httparse::Response::new(&mut headers);
            match (answer.parse(input), answer.code) {
                (Ok(httparse::Status::Complete(length)), Some(200..=299)) => {
                    link.buffers().input_consume(length);
                    return Ok(());
                }
                (_, Some(status @ 300..)) => return Err(Error::StatusCode(status)),
                (Ok(httparse::Status::Partial), _)
                    if input.len() < to.config.max_response_header_size() => {}
                _ => return Err(Error::ConnectProxyFailed("its answer is not HTTP".into())),
            }
        }
    }
}

/// An entry of `no_proxy` is `*`, a network, or an address or a domain with an optional port.
/// A domain covers itself and its subdomains, with or without a leading `.` or `*.`.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<ipnet::IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':') {
        Some(_) if entry.parse::<IpAddr>().is_ok() || entry.ends_with(']') => entry,
        Some((name, only)) if only.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    if name == "*" {
        return true;
    }
    let name = bare_host(name.trim_start_matches('*').trim_start_matches('.'));
    match address {
        Some(address) => name.parse() == Ok(address),
        None => host.strip_suffix(&name).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is `name=value` pairs with `;` between them.
    fn choose(target: &str, variables: &str) -> Result<Option<String>, String> {
        let variable = |name: &str| {
            let value =
                variables.split(';').find_map(|set| set.strip_prefix(name)?.strip_prefix('='));
            value.map(String::from)
        };
        Ok(Proxy::choose(&target.parse().unwrap(), variable)?
            .map(|proxy| host_and_port(&proxy.url)))
    }

    #[test]
    fn the_scheme_picks_the_variable() {
        let cases = [
            ("http://d.test", "http_proxy=a:1;https_proxy=b:2", Some("a:1")),
            ("https://d.test", "HTTP_PROXY=a:1;HTTPS_PROXY=http://b:2/", Some("b:2")),
            ("https://d.test", "http_proxy=a:1", None),
            ("http://d.test", "HTTP_PROXY=b:2;http_proxy=a:1", Some("a:1")),
            ("http://d.test", "http_proxy=;HTTP_PROXY=https://b", Some("b:443")),
            ("https://d.test", "ALL_PROXY=http://u:p%40/@[fd00::1]:3", Some("[fd00::1]:3")),
            ("https://d.test", "all_proxy=socks5://s;https_proxy=b:2", Some("b:2")),
            ("http://LOCALHOST:1", "http_proxy=socks5://s", None),
            ("http://app.localhost", "http_proxy=a:1", None),
            ("http://127.9.9.9", "http_proxy=a:1", None),
            ("http://[::1]:1", "http_proxy=a:1", None),
        ];
        for (target, variables, proxy) in cases {
            let chosen = choose(target, variables).unwrap();
            assert_eq!(chosen.as_deref(), proxy, "{target} {variables}");
        }
    }

    #[test]
    fn no_proxy_exempts_domains_addresses_networks_and_ports() {
        let cases = [
            ("api.d.test", "no_proxy=x.test, D.test", true),
            ("d.test", "no_proxy=;NO_PROXY=.d.test", true),
            ("api.d.test.", "no_proxy=*.d.test", true),
            ("d.test", "no_proxy=*", true),
            ("d.test", "no_proxy=d.test:80", true),
            ("d.test:81", "no_proxy=d.test:80", false),
            ("bad.test", "no_proxy=d.test,,", false),
            ("192.0.2.7", "no_proxy=192.0.2.0/24", true),
            ("192.0.2.7", "no_proxy=192.0.2.128/25,2.7", false),
            ("192.0.2.7:81", "no_proxy=192.0.2.7", true),
            ("[2001:db8::1]", "no_proxy=2001:db8:0::1", true),
            ("[2001:db8::1]:81", "no_proxy=[2001:db8::1]:81", true),
            ("[2001:db8::1]", "no_proxy=2001:db8::/32", true),
        ];
        for (host, list, direct) in cases {
            let proxy = choose(&format!("http://{host}"), &format!("http_proxy=a:1;{list}"));
            assert_eq!(proxy.unwrap().is_none(), direct, "{host} {list}");
        }
    }

    #[test]
    fn an_unusable_proxy_is_refused_without_its_password() {
        let values = [
            "socks5h://u:hunter2@s:1080",
            "http://u:hunter2@p:80800",
            "http://u:hunter2",
            "ftp://u:hunter2@p",
            "http://u:hunter2@",
            "u:hunter2@two words",
        ];
        for value in values {
            let error = choose("https://d.test", &format!("HTTPS_PROXY={value}")).unwrap_err();
            assert!(error.starts_with("HTTPS_PROXY") && !error.contains("hunter2"), "{error}");
        }
    }
}
