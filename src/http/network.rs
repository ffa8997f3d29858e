//! Makes the route to a URL from the TLS files, the system's roots and the proxy variables.

use std::sync::Arc;
use std::time::Duration;

use super::excerpt::Excerpts;
use super::proxy::Proxy;
use super::route::{Peer, Route, is_https, uri};
use super::tls::{Roots, Tls, system_roots};
use crate::config::{TlsFiles, Url};

type Variables<'a> = dyn Fn(&str) -> Option<String> + 'a;

/// The routes of one `Network` share their TLS settings, so a file is watched once.
pub(crate) struct Network<'a> {
    pub(crate) files: &'a TlsFiles,
    pub(crate) roots: &'a dyn Fn() -> Result<Roots, String>,
    pub(crate) variable: &'a Variables<'a>,
    /// Made by the first route that needs it.
    pub(crate) tls: Option<Arc<Tls>>,
}

impl<'a> Network<'a> {
    pub(crate) fn of_this_machine(files: &'a TlsFiles) -> Self {
        Self { files, roots: &system_roots, variable: &variable, tls: None }
    }

    /// Makes no connection. An error is a mistake in the settings, and says how to fix it.
    pub(crate) fn route(
        &mut self,
        url: &Url,
        peer: &'static Peer,
        timeout: Duration,
    ) -> Result<Arc<Route>, String> {
        let target = uri(&url.address, url.query.as_ref(), peer)?;
        let proxy = Proxy::choose(&target, self.variable)?;
        let secure = is_https(&target) || proxy.as_ref().is_some_and(|proxy| is_https(&proxy.url));
        if secure && self.tls.is_none() {
            self.tls = Some(Arc::new(Tls::new(self.files, (self.roots)())?));
        }
        let excerpts = Excerpts::new(url, proxy.as_ref().and_then(|proxy| proxy.login.as_ref()));
        let tls = self.tls.clone().filter(|_| secure);
        Ok(Arc::new(Route::new(target, peer, proxy, tls, excerpts, timeout)))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}
