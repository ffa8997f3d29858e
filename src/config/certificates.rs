//! PEM files for HTTPS: trusted authorities, and a client certificate with its key.

use std::path::PathBuf;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::{Live, Secret, read_file};

/// What an HTTPS client trusts besides the system's roots, and what it shows of itself.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub authorities: Option<PemFile>,
    pub identity: Option<Identity>,
}

#[derive(Clone, Debug)]
pub struct PemFile {
    pub path: PathBuf,
    text: Live,
}

#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: PemFile,
    pub key: PemFile,
}

/// A chain of certificates, and a key in PEM that has been checked against the first.
#[derive(Clone, PartialEq, Eq)]
pub struct Pair {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: Secret,
}

/// Deprecated for its lack of post-quantum key exchange. The provider that has it is a C library
/// eight times the size.
#[allow(deprecated)]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl PemFile {
    pub fn open(path: PathBuf) -> Result<Self, String> {
        let text = Live::file(path.clone()).map_err(|why| {
            // DER and PKCS12 both open with a long ASN.1 sequence.
            let binary = |bytes: Vec<u8>| matches!(bytes[..], [0x30, 0x80..=0x84, ..]);
            if path.is_file() && read_file(&path).is_ok_and(binary) {
                format!("{} is DER or PKCS12; convert it to PEM with openssl", path.display())
            } else {
                why
            }
        })?;
        Ok(Self { path, text })
    }

    /// The file's certificates as they are now, each fit to be a root.
    pub fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all = self.certificates()?;
        for (number, certificate) in (1..).zip(&all) {
            RootCertStore::empty().add(certificate.clone()).map_err(|error| {
                let path = self.path.display();
                format!("certificate {number} in {path} is unusable ({error}); export it again")
            })?;
        }
        Ok(all)
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(self.text.read()?.expose().as_bytes()).collect();
        (all.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) }))
            .map_err(|error| self.not_pem(&error, "CERTIFICATE"))
    }

    pub(super) fn key(&self) -> Result<(Secret, PrivateKeyDer<'static>), String> {
        let text = self.text.read()?;
        let marks = ["BEGIN ENCRYPTED PRIVATE KEY", "Proc-Type: 4,ENCRYPTED"];
        if marks.iter().any(|mark| text.expose().contains(mark)) {
            let path = self.path.display();
            return Err(format!(
                "the key in {path} is encrypted; write it without a passphrase, as with \
                 `openssl pkey -in {path} -out plain.key`"
            ));
        }
        let key = PrivateKeyDer::from_pem_slice(text.expose().as_bytes());
        Ok((text, key.map_err(|error| self.not_pem(&error, "PRIVATE KEY"))?))
    }

    /// The parser's own words may quote a line of a key.
    fn not_pem(&self, error: &pem::Error, label: &str) -> String {
        let path = self.path.display();
        match error {
            pem::Error::NoItemsFound => {
                format!("{path} has no BEGIN {label} block; check that it is the right PEM file")
            }
            _ => format!("{path} is cut short or damaged; write the whole PEM file again"),
        }
    }
}

impl Identity {
    /// The two files as they are now. ureq panics on a pair that has not passed this.
    pub fn pair(&self) -> Result<Pair, String> {
        let (chain, (key, der)) = (self.certificate.certificates()?, self.key.key()?);
        let (certificate_path, key_path) =
            (self.certificate.path.display(), self.key.path.display());
        match CertifiedKey::from_der(chain.clone(), der, &crypto_provider()) {
            Ok(_) => Ok(Pair { chain, key }),
            Err(rustls::Error::InconsistentKeys(_)) => Err(format!(
                "the key in {key_path} does not match the first certificate in \
                 {certificate_path}; give a pair, with the key's own certificate first"
            )),
            Err(error @ rustls::Error::InvalidCertificate(_)) => Err(format!(
                "the certificate in {certificate_path} is unusable ({error}); issue it again as \
                 X.509 version 3"
            )),
            Err(error) => Err(format!(
                "the key in {key_path} is unusable ({error}); use RSA of 2048 to 4096 bits, ECDSA \
                 P-256 or P-384, or Ed25519"
            )),
        }
    }
}
