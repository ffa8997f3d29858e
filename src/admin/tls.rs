//! TLS for both ends of the listener.

use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    ServerConnection, SignatureScheme,
};

use crate::config::{Identity, Pair, crypto_provider};
use crate::http::Watched;

/// The listener's certificate, kept in step with its files.
pub(super) struct Certified(Watched<Pair>);

impl Certified {
    pub(super) fn new(identity: Identity) -> Result<Self, String> {
        Watched::new("the listener's certificate", move || identity.pair()).map(Self)
    }

    pub(super) fn session(&self) -> io::Result<ServerConnection> {
        let Pair { chain, key } = self.0.get(false);
        let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
            .map_err(|_| io::Error::other("the key is not PEM"))?;
        ServerConfig::builder_with_provider(crypto_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .and_then(|config| ServerConnection::new(config.into()))
            .map_err(io::Error::other)
    }
}

pub(super) fn client_session(
    host: &str,
    trusted: Vec<CertificateDer<'static>>,
) -> io::Result<ClientConnection> {
    let provider = Arc::new(crypto_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier = Pinned { trusted, usual: usual.build().map_err(io::Error::other)? };
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    ClientConnection::new(config.into(), name).map_err(io::Error::other)
}

/// Takes the very certificate that is configured under any name, since it is seldom issued for the
/// 127.0.0.1 on which a command calls. Any other must be issued for the host by one in the file.
#[derive(Debug)]
struct Pinned {
    trusted: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trusted.first() == Some(shown) {
            return Ok(ServerCertVerified::assertion());
        }
        self.usual.verify_server_cert(shown, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
