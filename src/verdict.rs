//! What an answer from Duraton means for the record that drew it.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde_json::value::RawValue;

use crate::record::RefusedParts;
use crate::trace::TraceId;

/// The longest reason, which is also the longest `duraton.error` header.
pub const MAX_REASON_BYTES: usize = 1024;

/// The 4xx codes that the user has moved between the two verdicts. The sets share no code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusRules {
    pub retry: BTreeSet<u16>,
    pub poison: BTreeSet<u16>,
}

/// The result of one attempt to deliver a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Retry(Failure),
    Poison(Refusal),
}

/// What Duraton did with an event that it accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AcceptResult {
    /// The answer names none of the others.
    Started,
    /// Duraton had seen the `dedupeId`, and made no event.
    Deduped,
    Dropped,
    Skipped,
    /// The project stores events and runs nothing.
    Suspended,
}

impl AcceptResult {
    pub const ALL: [Self; 5] =
        [Self::Started, Self::Deduped, Self::Dropped, Self::Skipped, Self::Suspended];

    /// Reads the answer's own flags. Those under `triggered` are each about one workflow.
    pub fn of(answer: &[u8]) -> Self {
        #[derive(serde::Deserialize)]
        struct Flags<'a> {
            #[serde(borrow)]
            suspended: Option<&'a RawValue>,
            deduped: Option<&'a RawValue>,
            dropped: Option<&'a RawValue>,
            skipped: Option<&'a RawValue>,
        }
        // Nearly every answer has no flag set, and a search is cheaper than a parse.
        let text = str::from_utf8(answer).ok().filter(|text| text.contains("true"));
        let Some(flags) = text.and_then(|text| serde_json::from_str::<Flags>(text).ok()) else {
            return Self::Started;
        };
        [
            (flags.suspended, Self::Suspended),
            (flags.deduped, Self::Deduped),
            (flags.dropped, Self::Dropped),
            (flags.skipped, Self::Skipped),
        ]
        .into_iter()
        .find(|(flag, _)| flag.is_some_and(|flag| flag.get() == "true"))
        .map_or(Self::Started, |(_, result)| result)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Deduped => "deduped",
            Self::Dropped => "dropped",
            Self::Skipped => "skipped",
            Self::Suspended => "suspended",
        }
    }
}

/// An attempt that failed without the record being judged: a request, a fetch or a poison write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    /// The HTTP status, when there was an answer.
    pub status: Option<u16>,
    /// What happened, free of secrets.
    pub cause: String,
    /// What the operator should check.
    pub remedy: Option<String>,
    pub retry_after: Option<Duration>,
    /// The request to Duraton ran out of time, which may be a sign of too much load.
    pub timed_out: bool,
    /// No request was made, for lack of the record's schema.
    pub lacks_schema: bool,
    /// Of the record that the attempt was for.
    pub trace_id: Option<TraceId>,
}

/// The cause, then the remedy.
impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

/// Why a record is poison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status, unless the record never became a request.
    pub status: Option<u16>,
    /// Free of secrets, and at most 1 KiB.
    pub reason: String,
    /// Of a split record. The status and the reason are then those of the first of these.
    pub parts: Option<RefusedParts>,
}

impl Refusal {
    pub fn new(status: Option<u16>, reason: String) -> Self {
        Self { status, reason, parts: None }
    }
}

const CHECK_KEY: &str =
    "check the API key: DURATON_API_KEY, or duraton.apiKeyFile (--api-key-file)";
const CHECK_URL: &str = "check that duraton.url (--url) is the address of Duraton's API";
const CHECK_COMPRESSION: &str = "check that duraton.url (--url) is the address of Duraton's API, and \
    that any gateway in front of it honours Accept-Encoding: identity";
const COMPRESSED: &str = " with a compressed body, which can't be read";

impl StatusRules {
    /// Judges an answer. Whatever the server wrote reaches the verdict only through `quote`, which
    /// is where the caller takes out secrets.
    pub fn judge(
        &self,
        answer: &Answer,
        now: SystemTime,
        quote: impl Fn(&[u8]) -> String,
    ) -> Verdict {
        let status = answer.status;
        let described = |what: &str, quoted: &[u8]| {
            let mut text = match quote(quoted) {
                quoted if quoted.is_empty() => format!("HTTP {status}{what}"),
                quoted => format!("HTTP {status}{what}: {quoted}"),
            };
            text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
            text
        };
        let retry = |cause: String, remedy: &str| {
            Verdict::Retry(Failure {
                status: Some(status),
                cause,
                remedy: Some(remedy.to_owned()),
                retry_after: answer.asked_wait(now),
                ..Failure::default()
            })
        };
        match status {
            200..=299 if status != 202 && answer.is_encoded() => {
                retry(described(COMPRESSED, b""), CHECK_COMPRESSION)
            }
            200..=299 if status != 202 && answer.is_html_page() => {
                retry(described(" with a web page, not Duraton's answer", answer.gist()), CHECK_URL)
            }
            200..=299 => Verdict::Accepted,
            300..=399 => retry(
                match answer.redirect_target() {
                    Some(target) => described(" redirects to", target.as_bytes()),
                    None => described(", a redirect with no target", b""),
                },
                "redirects are never followed: set duraton.url (--url) to the final address of \
                 Duraton's API",
            ),
            400 if answer.says_plain_http_on_tls_port() => retry(
                described(", plain HTTP reached a TLS port", answer.gist()),
                "start duraton.url (--url) with https://",
            ),
            400 if answer.says_bad_certificate() => retry(
                described("", answer.gist()),
                "check duraton.tls.certFile (--cert-file): it may be missing, expired or from another authority",
            ),
            400 if answer.says_headers_too_large() => {
                retry(described("", answer.gist()), remedy(431))
            }
            400 if answer.challenges => retry(described("", answer.gist()), CHECK_KEY),
            400 if answer.says_wrong_host() => retry(
                described(", the server does not know this host name", answer.gist()),
                "check the host in duraton.url (--url), and any Host in duraton.httpHeaders \
                 (--http-header)",
            ),
            _ if !self.is_poison(status) => retry(described("", answer.gist()), remedy(status)),
            _ => match reason_to_retry(answer).filter(|_| !self.poison.contains(&status)) {
                Some((what, check)) => retry(
                    described(what, answer.gist()),
                    &format!(
                        "{check}; if only some records draw this answer, --poison-statuses \
                         {status} sets them aside"
                    ),
                ),
                None => Verdict::Poison(Refusal::new(Some(status), described("", answer.gist()))),
            },
        }
    }

    /// Whether this status, taken alone, says that the record itself was refused.
    pub fn is_poison(&self, status: u16) -> bool {
        let by_default = !matches!(
            status,
            401..=408 | 410 | 411 | 414 | 415 | 417 | 421 | 425 | 426 | 429 | 431 | 499
        );
        (400..=499).contains(&status)
            && !self.retry.contains(&status)
            && (by_default || self.poison.contains(&status))
    }
}

/// Why an answer with a poison status may not be a refusal of the record, and what to check.
fn reason_to_retry(answer: &Answer) -> Option<(&'static str, &'static str)> {
    match answer.status {
        _ if answer.retry_after.is_some() => Some((
            " with Retry-After",
            "the server expects this to pass; if it lasts, check Duraton and any gateway in front \
             of it",
        )),
        // Whoever writes it, and however early, it is about the record's size.
        413 => None,
        _ if answer.early => Some((" before the whole request was sent", CHECK_URL)),
        // Only something that has read the record says this.
        422 => None,
        _ if answer.is_encoded() => Some((COMPRESSED, CHECK_COMPRESSION)),
        _ if answer.is_markup() => Some((
            " with a web page, not Duraton's answer",
            "check that duraton.url (--url) is the address of Duraton's API, and the rules of any \
             gateway or firewall in front of it",
        )),
        _ => None,
    }
}

fn remedy(status: u16) -> &'static str {
    match status {
        401 | 403 => CHECK_KEY,
        402 => "check the plan and the billing of the project that the API key belongs to",
        404 | 405 | 410 | 421 => CHECK_URL,
        406 => {
            "the server will not answer in JSON, or a firewall blocks the request: check \
             duraton.url (--url), any Accept in duraton.httpHeaders (--http-header), and the \
             firewall's rules"
        }
        411 => "every request has a Content-Length: check for a proxy that drops it",
        414 => "shorten duraton.url (--url) and its query, or raise the gateway's limit",
        415 => {
            "the server does not take application/json: check duraton.url (--url), and for a \
             proxy that changes Content-Type"
        }
        499 => "a proxy gave the request up: check its timeouts, and Duraton's health",
        407 => "check the login in http_proxy or https_proxy, or list the host in no_proxy",
        408 | 425 => "check the network and any proxy between here and Duraton",
        417 => "something between here and Duraton refuses the request's headers: check any proxy",
        426 => "the server wants another protocol: try https:// in duraton.url (--url)",
        429 => "Duraton is limiting the rate: wait, or raise the project's limit",
        431 => "check that the API key holds the key alone, and that duraton.url (--url) is short",
        400..=499 => {
            "duraton.retry.statuses (--retry-statuses) keeps this status from being poison"
        }
        502..=504 => "check that Duraton is up, and any load balancer in front of it",
        500..=599 => "check Duraton's health and its logs",
        _ => CHECK_URL,
    }
}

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

/// How servers word the 400 that others send as a 431.
const LARGE_HEADER_PHRASES: [&str; 5] = [
    "request header or cookie too large",      // nginx
    "size of a request header field exceeds",  // Apache
    "request header is too large",             // Tomcat
    "size of the request headers is too long", // IIS, for all of them
    "a request header field is too long",      // IIS, for one
];

/// How servers word a 400 for a `Host` that they don't serve.
const HOST_PHRASES: [&str; 4] = [
    "invalid hostname",         // IIS, Azure, ASP.NET Core
    "invalid host header",      // Starlette
    "invalid http_host header", // Django
    "malformed host header",    // Go
];

const PAGE_OPENINGS: [&str; 4] = ["<!doctype html", "<html", "<head", "<body"];

/// An HTTP answer, and what can be read from it beyond its status.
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

#[cfg(test)]
mod tests;
