//! The head of a delivery's request, for showing. It holds no secret, and takes no connection.

use ureq::http::{Uri, header};

use super::sender::ASK_FIRST_BYTES;
use crate::config::Destination;
use crate::http::credentials::{Credentials, Held};
use crate::http::{USER_AGENT, route};

const HIDDEN: &str = "[hidden]";

pub struct Outline {
    address: String,
    headers: Vec<(String, String)>,
}

impl Outline {
    /// An error is a mistake in the settings.
    pub fn new(destination: &Destination) -> Result<Self, String> {
        let Destination { url, api_key, oauth, headers: extra, .. } = destination;
        let uri = route::uri(&url.address, None, &super::DURATON)?;
        let own_login = extra.iter().any(|(name, _)| name == header::AUTHORIZATION);
        let bearer = api_key.is_some() || oauth.is_some();
        let scheme = if bearer { "Bearer " } else { "Basic " };

        let credentials = Credentials::new(destination)?;
        let mut held = Held::new(&credentials);
        let secret = held.headers(&credentials, false).iter().map(|(name, _)| name.clone());
        let secret = secret.chain(oauth.as_ref().map(|_| header::AUTHORIZATION)).map(|name| {
            let scheme = if name == header::AUTHORIZATION && !own_login { scheme } else { "" };
            (name.to_string(), format!("{scheme}{HIDDEN}"))
        });
        let defaults = [
            (header::HOST, host(&uri)),
            (header::USER_AGENT, USER_AGENT.into()),
            (header::ACCEPT, "application/json".into()),
            (header::ACCEPT_ENCODING, "identity".into()),
            (header::CONTENT_TYPE, "application/json".into()),
        ];
        let defaults = (defaults.into_iter())
            .filter(|(name, _)| extra.iter().all(|(given, _)| given != name))
            .map(|(name, value)| (name.to_string(), value));
        let query = url.query.as_ref().map(|_| format!("?{HIDDEN}")).unwrap_or_default();
        let address = format!("{}{query}", url.address);
        Ok(Self { address, headers: defaults.chain(secret).collect() })
    }

    /// The method and the address, and then a line for each header.
    pub fn lines(&self, body: &[u8]) -> Vec<String> {
        let mut lines = vec![format!("POST {}", self.address)];
        lines.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}")));
        lines.push(format!("content-length: {}", body.len()));
        lines.extend((body.len() >= ASK_FIRST_BYTES).then(|| "expect: 100-continue".into()));
        lines
    }
}

fn host(uri: &Uri) -> String {
    match (route::is_https(uri), route::port(uri)) {
        (true, 443) | (false, 80) => uri.host().unwrap_or_default().into(),
        _ => route::host_and_port(uri),
    }
}
