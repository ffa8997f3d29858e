//! HTTP clients' connections, TLS, proxies, DNS and OAuth tokens.

pub(crate) mod connection;
pub(crate) mod credentials;
pub(crate) mod escapes;
pub(crate) mod excerpt;
pub(crate) mod fault;
pub(crate) mod gather;
pub(crate) mod link;
pub(crate) mod network;
pub(crate) mod proxy;
pub(crate) mod renewal;
pub(crate) mod resolver;
pub(crate) mod route;
pub(crate) mod socket;
pub(crate) mod tls;
pub(crate) mod token;
pub(crate) mod watched;

pub use excerpt::Excerpts;
pub use token::{Token, TokenClient};
pub(crate) use watched::Watched;

pub(crate) const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
