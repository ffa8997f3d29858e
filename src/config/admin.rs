//! Resolves the listener's settings, for the connector that serves it and for the commands that call it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use rustls::pki_types::CertificateDer;

use super::authentication::{header_text, identity, pem_file, secret};
use super::reader::Reader;
use super::settings::{ADMIN_CERT_FILE, ADMIN_KEY_FILE, ADMIN_TOKEN, ADMIN_TOKEN_FILE, LISTEN};
use super::values::Parsed;
use super::{Identity, Live, PemFile, Typed, bare_host, file};

#[derive(Clone, Debug)]
pub struct Admin {
    pub address: Address,
    pub token: Option<Live>,
    pub identity: Option<Identity>,
}

/// What a command needs in order to call a running connector.
pub struct Remote {
    pub address: Address,
    pub token: Option<Live>,
    /// Set when the listener speaks TLS.
    pub certificate: Option<PemFile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A [`bare_host`].
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Where to connect: a wildcard stands for loopback.
    fn to_call(&self) -> Self {
        let host = match self.host.parse::<IpAddr>() {
            Ok(IpAddr::V4(any)) if any.is_unspecified() => "127.0.0.1",
            Ok(IpAddr::V6(any)) if any.is_unspecified() => "::1",
            _ => &self.host,
        };
        Self { host: host.into(), port: self.port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub(super) fn admin(reader: &mut Reader) -> Option<Admin> {
    let address = reader.one(&LISTEN, address);
    let token = token(reader);
    let identity = identity(reader, [&ADMIN_CERT_FILE, &ADMIN_KEY_FILE]);
    if !reader.is_given(&LISTEN) {
        let others = [&ADMIN_TOKEN, &ADMIN_TOKEN_FILE, &ADMIN_CERT_FILE];
        let unused = others.into_iter().find(|setting| reader.is_given(setting))?;
        reader.warn(format!("{unused} has no effect without {LISTEN}"));
    }
    Some(Admin { address: address?, token, identity })
}

impl Remote {
    /// Looks at no other setting: the caller may have no right to the connector's other secrets.
    /// The error has every refusal.
    pub fn resolve(typed: &Typed) -> Result<Self, Vec<String>> {
        let wanted = [&LISTEN, &ADMIN_TOKEN, &ADMIN_TOKEN_FILE, &ADMIN_CERT_FILE];
        let mut typed = typed.clone();
        let of_file = file::load(&mut typed).map_err(|refusal| vec![refusal])?;
        typed.keep_only(&wanted);
        let is_malformed = wanted.iter().any(|setting| typed.refused.contains(setting.flag));
        let mut refusals = typed.expand();
        // A misspelt key is the likely reason for a missing address.
        if is_malformed || typed.all(&LISTEN).is_empty() {
            refusals.extend(of_file.refusals);
        }
        let mut reader = Reader::new(&typed);
        reader.findings.refusals = refusals;
        if !reader.is_given(&LISTEN) {
            let remedy = "give the address on which the connector listens, or its file with -c";
            reader.refuse_value(&LISTEN, remedy);
        }
        let address = reader.one(&LISTEN, |text| match address(text)? {
            Address { port: 0, .. } => Err("give the port that the connector logged".into()),
            address => Ok(address.to_call()),
        });
        let token = token(&mut reader);
        let certificate = pem_file(&mut reader, &ADMIN_CERT_FILE, PemFile::certificates);
        let refusals = reader.findings.refusals;
        let address = address.filter(|_| refusals.is_empty()).ok_or(refusals)?;
        Ok(Self { address, token, certificate })
    }

    /// The certificates to trust, as their file is now.
    pub fn trusted(&self) -> Result<Option<Vec<CertificateDer<'static>>>, String> {
        self.certificate.as_ref().map(PemFile::certificates).transpose()
    }
}

fn token(reader: &mut Reader) -> Option<Live> {
    secret(reader, [&ADMIN_TOKEN, &ADMIN_TOKEN_FILE], header_text)
}

fn address(text: &str) -> Parsed<Address> {
    const FORM: &str = "write HOST:PORT, such as 127.0.0.1:9464 or [::1]:9464, with a port up to \
                        65535";
    let (host, port) = match text.trim().rsplit_once(':') {
        None => ("127.0.0.1", text.trim()),
        Some(("", port)) => ("0.0.0.0", port),
        Some(both) => both,
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inside) => inside.parse::<Ipv6Addr>().is_ok(),
        None => host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')),
    };
    match port.parse() {
        Ok(port) if is_host && !bare_host(host).is_empty() => {
            Ok(Address { host: bare_host(host), port })
        }
        _ => Err(FORM.into()),
    }
}
