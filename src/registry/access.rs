//! What a request shows the registry to be let in: a login or a token, and extra headers.

use std::sync::atomic::AtomicBool;

use ureq::http::{HeaderMap, HeaderName, header};

use super::api::REGISTRY;
use crate::config::{Live, RegistryLogin, SchemaRegistry, Secret};
use crate::http::credentials::{basic_token, sensitive};
use crate::http::network::Network;
use crate::http::renewal::Renewal;
use crate::http::route::Peer;
use crate::http::token::TokenClient;
use crate::http::watched::Watched;
use crate::verdict::Failure;

const TOKEN_SERVER: Peer = Peer {
    name: "the token server",
    url_setting: "duraton.schemaRegistry.oauth.tokenUrl (--schema-registry-oauth-token-url)",
    ..REGISTRY
};

pub(super) struct Access {
    login: Option<Login>,
    headers: Vec<(HeaderName, Watched<Secret>)>,
}

enum Login {
    Basic(Watched<Secret>),
    Bearer(Watched<Secret>),
    OAuth(Renewal),
}

/// What one request carried.
#[derive(Default)]
pub(super) struct Shown {
    /// An answer might echo these.
    pub secrets: Vec<Secret>,
    token: Option<u64>,
}

impl Access {
    pub(super) fn new(settings: &SchemaRegistry, network: &mut Network) -> Result<Self, String> {
        let watch = |what: &str, live: &Live| {
            let live = live.clone();
            Watched::new(format!("the schema registry's {what}"), move || live.read())
        };
        let login = match &settings.login {
            None => None,
            Some(RegistryLogin::Basic(live)) => Some(Login::Basic(watch("login", live)?)),
            Some(RegistryLogin::Bearer(live)) => Some(Login::Bearer(watch("login", live)?)),
            Some(RegistryLogin::OAuth(oauth)) => {
                let route = network.route(&oauth.token_url, &TOKEN_SERVER, settings.timeout)?;
                let client = TokenClient::over(route, oauth)?;
                Some(Login::OAuth(Renewal::start(client, settings.timeout)?))
            }
        };
        let headers = (settings.headers.iter())
            .map(|(name, live)| Ok((name.clone(), watch(&format!("header {name}"), live)?)));
        Ok(Self { login, headers: headers.collect::<Result<_, String>>()? })
    }

    pub(super) fn is_anonymous(&self) -> bool {
        self.login.is_none() && self.headers.is_empty()
    }

    /// May wait for a token.
    pub(super) fn show(&self, headers: &mut HeaderMap) -> Result<Shown, Failure> {
        let mut shown = Shown::default();
        let mut add = |name: &HeaderName, scheme, value: Secret| {
            headers.extend(sensitive(scheme, &value).map(|value| (name.clone(), value)));
            shown.secrets.push(value);
        };
        self.headers.iter().for_each(|(name, value)| add(name, "", value.get(true)));
        match &self.login {
            None => {}
            Some(Login::Bearer(token)) => add(&header::AUTHORIZATION, "Bearer ", token.get(true)),
            Some(Login::Basic(login)) => {
                let login = login.get(true);
                add(&header::AUTHORIZATION, "Basic ", Secret::new(basic_token(&login)));
                // With no password, the user name is the token.
                let last = login.expose().trim_end_matches(':');
                shown.secrets.push(Secret::new(last.split_once(':').map_or(last, |it| it.1)));
            }
            Some(Login::OAuth(renewal)) => {
                let token = renewal.token(&AtomicBool::new(false))?;
                headers.insert(header::AUTHORIZATION, token.header);
                shown.secrets.extend(renewal.secrets());
                shown.token = Some(token.number);
            }
        }
        Ok(shown)
    }

    /// Has a token that was turned away replaced.
    pub(super) fn denied(&self, shown: &Shown) {
        if let (Some(Login::OAuth(renewal)), Some(number)) = (&self.login, shown.token) {
            renewal.deny(number);
        }
    }
}
