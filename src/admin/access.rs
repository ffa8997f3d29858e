//! Decides who may read the status, pause and resume.

use subtle::ConstantTimeEq;
use ureq::http::uri::Authority;

use super::wire::{Request, Response};
use crate::config::settings::{ADMIN_TOKEN, ADMIN_TOKEN_FILE};
use crate::config::{Admin, Secret, bare_host, is_loopback};
use crate::http::Watched;

pub(super) enum Access {
    Token(Watched<Secret>),
    /// Any program on this machine. Holds the name under which the listener was set up.
    Local(String),
    Nobody,
}

impl Access {
    /// `is_local` is of the address that is bound, not of a peer: what a proxy on this machine
    /// passes on also comes from loopback.
    pub(super) fn new(admin: &Admin, is_local: bool) -> Result<Self, String> {
        Ok(match admin.token.clone() {
            Some(token) => Self::Token(Watched::new("the admin token", move || token.read())?),
            None if is_local => Self::Local(admin.address.host.clone()),
            None => Self::Nobody,
        })
    }

    pub(super) fn admit(&self, request: &Request) -> Result<(), Response> {
        // A browser says `none` for an address that its user typed.
        let site = request.header("sec-fetch-site");
        if request.header("origin").is_some() || site.is_some_and(|site| site != "none") {
            return Err(Response::error(403, "a request from a web page is refused"));
        }
        match self {
            Self::Token(token) if bears(request, &token.get(true)) => Ok(()),
            Self::Token(_) => {
                let why = format!(
                    "the token is missing or wrong; give the connector's with --{} or {}, or as \
                     Authorization: Bearer",
                    ADMIN_TOKEN_FILE.flag,
                    ADMIN_TOKEN.variable()
                );
                Err(Response::error(401, &why).with("WWW-Authenticate", "Bearer"))
            }
            Self::Local(name) if request.header("host").is_none_or(|h| is_ours(h, name)) => Ok(()),
            Self::Local(_) => Err(Response::error(
                403,
                "the Host header names another machine; call localhost, or set a token",
            )),
            Self::Nobody => {
                let why = format!(
                    "off loopback this needs a token, and the connector has none; start it with \
                     {ADMIN_TOKEN_FILE}"
                );
                Err(Response::error(403, &why))
            }
        }
    }
}

fn bears(request: &Request, token: &Secret) -> bool {
    let given = request.header("authorization").and_then(|value| value.split_once(' '));
    let Some((_, given)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return false;
    };
    given.trim().as_bytes().ct_eq(token.expose().as_bytes()).into()
}

/// A page can point its own name at 127.0.0.1. The browser then takes us for the page's origin and
/// sends no `Origin`, but it still sends that name.
fn is_ours(host: &str, name: &str) -> bool {
    let host = host.parse::<Authority>().map(|authority| bare_host(authority.host()));
    host.is_ok_and(|host| host == name || is_loopback(&host))
}
