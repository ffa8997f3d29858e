//! The trusted roots and the client certificate, kept in step with their files.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustls::pki_types::CertificateDer;
use ureq::config::Config;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::unversioned::transport::RustlsConnector;

use super::route::agent_config;
use super::watched::Watched;
use crate::config::{Pair, TlsFiles, crypto_provider};
use crate::threads::lock;

pub(crate) type Roots = Vec<CertificateDer<'static>>;

pub(crate) struct Tls {
    system: Roots,
    authorities: Option<Watched<Roots>>,
    pair: Option<Watched<Pair>>,
    current: Mutex<Option<Arc<Edition>>>,
}

/// The settings made from one state of the files.
pub(crate) struct Edition {
    made_from: (Option<Roots>, Option<Pair>),
    pub(crate) config: Config,
    /// It builds rustls's configuration on first use and keeps it, resumable sessions included.
    pub(crate) connector: RustlsConnector,
    /// Set once the files have changed, so that connections made before are not used again.
    pub(crate) retired: Arc<AtomicBool>,
}

impl Tls {
    pub(crate) fn new(files: &TlsFiles, system: Result<Roots, String>) -> Result<Self, String> {
        let authorities = files.authorities.clone().map(|file| {
            Watched::new(format!("the CA file {}", file.path.display()), move || file.authorities())
        });
        let pair = (files.identity.clone())
            .map(|identity| Watched::new("the client certificate", move || identity.pair()));
        Ok(Self {
            system: if authorities.is_some() { system.unwrap_or_default() } else { system? },
            authorities: authorities.transpose()?,
            pair: pair.transpose()?,
            current: Mutex::default(),
        })
    }

    pub(crate) fn has_files(&self) -> bool {
        self.authorities.is_some() || self.pair.is_some()
    }

    /// Looks at the files once a second at most.
    pub(crate) fn edition(&self) -> Arc<Edition> {
        let mut current = lock(&self.current);
        let files = (
            self.authorities.as_ref().map(|roots| roots.get(false)),
            self.pair.as_ref().map(|pair| pair.get(false)),
        );
        if let Some(old) = current.take_if(|edition| edition.made_from != files) {
            old.retired.store(true, Ordering::Relaxed);
        }
        Arc::clone(current.get_or_insert_with(|| Arc::new(self.make(files))))
    }

    fn make(&self, made_from: (Option<Roots>, Option<Pair>)) -> Edition {
        let owned = |der: &CertificateDer| Certificate::from_der(der).to_owned();
        let roots = self.system.iter().chain(made_from.0.iter().flatten()).map(owned).collect();
        let client = made_from.1.as_ref().and_then(|Pair { chain, key }| {
            let key = PrivateKey::from_pem(key.expose().as_bytes()).ok()?;
            Some(ClientCert::new_with_certs(&chain.iter().map(owned).collect::<Vec<_>>(), key))
        });
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::Specific(Arc::new(roots)))
            .client_cert(client)
            .unversioned_rustls_crypto_provider(Arc::new(crypto_provider()))
            .build();
        Edition {
            made_from,
            config: agent_config().tls_config(tls).build(),
            connector: RustlsConnector::default(),
            retired: Arc::default(),
        }
    }
}

pub(crate) fn system_roots() -> Result<Roots, String> {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let why = found.errors.first().map(|error| format!(" ({error})")).unwrap_or_default();
        return Err(format!(
            "https needs trusted root certificates, and none were found{why}: install the \
             ca-certificates package, or set SSL_CERT_FILE to a PEM file that holds them"
        ));
    }
    for error in &found.errors {
        log::warn!("some trusted root certificates could not be read: {error}");
    }
    Ok(found.certs)
}
