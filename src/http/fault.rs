//! Says in plain words why a request got no answer, and what to check.

use std::io::{self, ErrorKind};

use rustls::CertificateError;
use ureq::Error;

use super::proxy::TunnelRefused;
use super::resolver::LookupFailed;
use super::route::{Peer, Route};
use crate::verdict::Failure;

pub(crate) fn aborted() -> Failure {
    Failure { cause: "the request was aborted".into(), ..Failure::default() }
}

pub(crate) fn expectation_failed(status: u16) -> Failure {
    Failure {
        status: Some(status),
        cause: format!(
            "HTTP {status} in answer to `Expect: 100-continue`, which is left out from now on"
        ),
        ..Failure::default()
    }
}

/// The remedy, if `error` says that this process or machine has run out of something.
pub(crate) fn exhausted(error: &io::Error) -> Option<String> {
    Some(match error.raw_os_error()? {
        libc::EMFILE => {
            let limit = rlimit::Resource::NOFILE.get().map(|(soft, _)| format!(" of {soft}"));
            format!(
                "raise this process's limit{} open files (ulimit -n), or lower --concurrency",
                limit.unwrap_or_else(|_| " on".into())
            )
        }
        libc::ENFILE => "raise this machine's limit on open files (sysctl fs.file-max)".into(),
        libc::ENOMEM | libc::ENOBUFS => {
            "free memory, or raise this process's limit on it (ulimit -v and -d, or the container's)"
                .into()
        }
        _ => return None,
    })
}

/// Whether a connection was made, and the other side then ended it.
pub(crate) fn is_hang_up(error: &Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error, Error::Io(error)
        if matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof))
}

pub(crate) fn explain(error: &Error, route: &Route) -> Failure {
    let (cause, remedy) = cause_and_remedy(error, route);
    let timed_out = matches!(error, Error::Timeout(_));
    Failure { cause, remedy: Some(remedy), timed_out, ..Failure::default() }
}

fn cause_and_remedy(error: &Error, route: &Route) -> (String, String) {
    let Peer { name, url_setting, timeout_setting, .. } = route.peer;
    let host = route.resolver.name();
    let (peer, setting) = match &route.proxy {
        Some(proxy) => (format!("the proxy {host}"), proxy.variable),
        None => (host.to_owned(), *url_setting),
    };
    if let Some(error) = source::<rustls::Error>(error) {
        return tls(error, route.peer);
    }
    if let Some(LookupFailed { why, remedy }) = source(error) {
        let check = || format!("check the host name in {setting}, and this machine's DNS");
        return (
            format!("the DNS lookup of {peer} failed: {why}"),
            remedy.clone().unwrap_or_else(check),
        );
    }
    if let Error::Io(error) = error
        && let Some(remedy) = exhausted(error)
    {
        return (format!("cannot open a connection to {peer}: {error}"), remedy);
    }
    if let Some(TunnelRefused(status)) = source(error) {
        return (
            format!("{peer} refused a tunnel to {name} with HTTP {status}"),
            match status {
                401 | 407 => format!("check the login in {setting}"),
                _ => format!("check that the proxy may reach {name}, or list the host in no_proxy"),
            },
        );
    }
    let reachable = format!("check the address in {setting}, the network and any firewall");
    match error {
        Error::Timeout(_) => (
            format!("timed out: no answer from {peer} within {:?}", route.timeout),
            match timeout_setting {
                Some(timeout) => format!("{reachable}; if {name} is only slow, raise {timeout}"),
                None => reachable,
            },
        ),
        Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => (
            format!("connection refused by {peer}"),
            format!("check that it is running, and the host and port in {setting}"),
        ),
        _ if is_hang_up(error) => (
            format!("{peer} closed the connection without an answer"),
            format!(
                "it may be restarting; if this lasts, check the scheme (http or https) and the port in {setting}"
            ),
        ),
        Error::Io(error) => (format!("cannot reach {peer}: {error}"), reachable),
        Error::Protocol(_) | Error::LargeResponseHeader(..) => (
            format!("the exchange with {peer} is not usable HTTP/1.1 ({error})"),
            format!("check the scheme (http or https) and the port in {setting}"),
        ),
        // Its text may hold the whole URL.
        Error::BadUri(_) => ("the URL cannot be used".into(), format!("check {setting}")),
        _ => (format!("the request to {peer} failed: {error}"), reachable),
    }
}

fn tls(error: &rustls::Error, peer: &Peer) -> (String, String) {
    use CertificateError as Certificate;
    use rustls::Error::{InvalidCertificate, InvalidMessage};
    let Peer { url_setting, ca_setting, .. } = peer;
    let remedy = match error {
        InvalidMessage(_) => {
            return (
                "the server does not speak TLS on this port".into(),
                format!("start {url_setting} with http://, or give it the TLS port"),
            );
        }
        InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => format!("use a host name in {url_setting} that the certificate lists"),
        InvalidCertificate(
            Certificate::Expired
            | Certificate::ExpiredContext { .. }
            | Certificate::NotValidYet
            | Certificate::NotValidYetContext { .. },
        ) => "renew the server's certificate, or correct this machine's clock".into(),
        InvalidCertificate(_) => format!(
            "name the PEM file of the authority that signed the server's certificate in \
             {ca_setting}, or add it to the system's store or SSL_CERT_FILE and restart"
        ),
        _ => match peer.identity_settings {
            Some(settings) => format!(
                "if the server wants a client certificate, give one that it trusts in {settings}; \
                 and check that it takes TLS 1.2 or 1.3"
            ),
            None => {
                "check that the server takes TLS 1.2 or 1.3 and needs no client certificate".into()
            }
        },
    };
    (format!("TLS failed: {error}"), remedy)
}

/// The error that ureq has wrapped, if it is a `T`.
fn source<T: std::error::Error + 'static>(error: &Error) -> Option<&T> {
    match error {
        Error::Io(error) => error.get_ref()?.downcast_ref(),
        Error::Other(error) => error.downcast_ref(),
        _ => None,
    }
}
