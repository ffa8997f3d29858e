//! An HTTP answer, and what can be read from it beyond its status.

use std::time::{Duration, SystemTime};

/// How servers word a 400 for plain HTTP on a TLS port, in lower case.
const TLS_PORT_PHRASES: [&str; 6] = [
    "client sent an http request to an https server", // Go
    "plain http request was sent to https port",      // nginx, AWS load balancers, Cloudflare
    "speaking plain http to an ssl-enabled server",   // Apache
    "combination of host and port requires tls",      // Tomcat
    "this server only speaks https on this port",     // CherryPy
    "this web server is running in ssl mode",         // MiniServ
];

/// nginx finishes the handshake, and only then refuses a client certificate, with a 400.
const CERTIFICATE_PHRASES: [&str; 2] =
    ["the ssl certificate error", "no required ssl certificate was sent"];

/// How nginx and Apache word the 400 that others send as a 431.
const LARGE_HEADER_PHRASES: [&str; 2] =
    ["request header or cookie too large", "size of a request header field exceeds"];

/// How servers word a 400 for a `Host` that they don't serve.
const HOST_PHRASES: [&str; 4] = [
    "invalid hostname",         // IIS, Azure, ASP.NET Core
    "invalid host header",      // Starlette
    "invalid http_host header", // Django
    "malformed host header",    // Go
];

const PAGE_OPENINGS: [&str; 4] = ["<!doctype html", "<html", "<head", "<body"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Answer<'a> {
    pub status: u16,
    pub content_type: Option<&'a str>,
    pub content_encoding: Option<&'a str>,
    pub location: Option<&'a str>,
    pub retry_after: Option<&'a str>,
    /// It has `WWW-Authenticate`, so it is about the caller.
    pub challenges: bool,
    /// As much of the body as was read.
    pub body: &'a [u8],
    /// The body broke off, or did not come in time.
    pub cut_short: bool,
    /// It came before the whole request had been sent.
    pub early: bool,
    /// The body of the request that drew this answer.
    pub request: &'a [u8],
}

impl Answer<'_> {
    /// The wait that `Retry-After` asks for. A value that is neither seconds nor a date asks none.
    pub fn asked_wait(&self, now: SystemTime) -> Option<Duration> {
        let text = self.retry_after?.trim();
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
            return Some(Duration::from_secs(text.parse().unwrap_or(u64::MAX)));
        }
        httpdate::parse_http_date(text).ok()?.duration_since(now).ok()
    }

    /// The content type does not decide alone: some frameworks label a bare `OK` as HTML.
    pub fn is_html_page(&self) -> bool {
        let labelled =
            self.content_type.is_some_and(|kind| find(kind.as_bytes(), "html").is_some());
        match self.content() {
            [] => labelled && self.cut_short,
            content @ [b'<', ..] => {
                labelled || PAGE_OPENINGS.iter().any(|opening| find(content, opening).is_some())
            }
            _ => false,
        }
    }

    /// Compressed, although the request asked for `identity`. It might be a web page.
    pub fn is_encoded(&self) -> bool {
        let names = self.content_encoding.unwrap_or_default().split(',').map(str::trim);
        (!self.body.is_empty() || self.cut_short)
            && names
                .filter(|name| !name.is_empty())
                .any(|name| !name.eq_ignore_ascii_case("identity"))
    }

    /// HTML or XML, as gateways and storage services write their errors. Duraton writes JSON.
    pub fn is_markup(&self) -> bool {
        self.is_html_page() || self.content().starts_with(b"<")
    }

    /// In JSON, the same words may be about a field of the record.
    pub fn says_wrong_host(&self) -> bool {
        !self.content().starts_with(b"{") && self.says(&HOST_PHRASES)
    }

    pub fn says_plain_http_on_tls_port(&self) -> bool {
        self.says(&TLS_PORT_PHRASES)
    }

    pub fn says_bad_certificate(&self) -> bool {
        self.says(&CERTIFICATE_PHRASES)
    }

    pub fn says_headers_too_large(&self) -> bool {
        self.says(&LARGE_HEADER_PHRASES)
    }

    /// A refusal may quote the record, and a record may hold one of these sentences: a log line
    /// from nginx, say. Taken for the server's own words, it would stall its partition for ever.
    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| {
            find(self.content(), phrase).is_some_and(|at| {
                at == 0 || self.is_html_page() || find(self.request, phrase).is_none()
            })
        })
    }

    /// The part of the body that is worth quoting: a page's title, or else all of it.
    pub fn gist(&self) -> &[u8] {
        let content = self.content();
        let title = || {
            let rest = &content[find(content, "<title>")? + "<title>".len()..];
            Some(rest[..find(rest, "</title>")?].trim_ascii())
        };
        self.is_html_page().then(title).flatten().unwrap_or(content)
    }

    /// `Location` without its login, query and fragment, any of which may hold a token.
    pub fn redirect_target(&self) -> Option<String> {
        let target = self.location?.split(['?', '#']).next()?.trim();
        let Some((scheme, rest)) = target.split_once("//") else {
            return (!target.is_empty()).then(|| target.to_owned());
        };
        let authority = rest.split('/').next()?;
        Some(format!("{scheme}//{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..]))
    }

    fn content(&self) -> &[u8] {
        if self.is_encoded() {
            return b"";
        }
        self.body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(self.body).trim_ascii()
    }
}

/// Where `phrase` first stands in `text`, in either case.
fn find(text: &[u8], phrase: &str) -> Option<usize> {
    text.windows(phrase.len()).position(|window| window.eq_ignore_ascii_case(phrase.as_bytes()))
}
