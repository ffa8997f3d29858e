//! What a request shows a server to be let in: a key or a token, headers, a certificate.

use std::path::PathBuf;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::http::{HeaderName, header};

use super::reader::Reader;
use super::secrets::{Live, Secret, read_file};
use super::setting::Setting;
use super::typed::{Layer, Origin};
use super::values::{self, Parsed, Url};

/// More than servers take in a header, and less than the request buffer holds.
const LONGEST_VALUE: usize = 12 * 1024;
const LONGEST_NAME: usize = 256;

pub(super) const ONLY_ONE: &str = "only one can be sent; unset the other";

/// These say how the request is framed or encoded, or how its answer may be.
const RESERVED_HEADERS: [&str; 11] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A key, a token or a header's value, trimmed.
pub fn header_text(text: &str) -> Result<Secret, String> {
    let value = not_blank(text)?;
    if value.expose().len() > LONGEST_VALUE {
        Err(format!("that is over {LONGEST_VALUE} bytes; give the value alone"))
    } else if !value.expose().bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        Err("it can't go in an HTTP header; give it alone, on one line of printable ASCII".into())
    } else {
        Ok(value)
    }
}

pub(super) fn not_blank(text: &str) -> Parsed<Secret> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err("it is empty; put a value there, or leave the setting out".into()),
        text => Ok(Secret::new(text)),
    }
}

/// `source` put through `check`, now and at every later reading.
fn checked(
    source: Live,
    check: impl Fn(&str) -> Parsed<Secret> + Send + Sync + 'static,
) -> Parsed<Live> {
    let first = check(source.read()?.expose())?;
    if source.is_fixed() {
        return Ok(Live::fixed(first.expose()));
    }
    Ok(Live::new(move || check(source.read()?.expose())))
}

fn path(reader: &Reader, setting: &Setting) -> Option<PathBuf> {
    let given = reader.typed.effective(setting).pop()?;
    (!reader.typed.refused.contains(setting.flag)).then(|| given.text.into())
}

/// A secret that is given either as it is or as a file. The stronger layer wins.
pub(super) fn secret(
    reader: &mut Reader,
    [direct, file]: [&Setting; 2],
    check: fn(&str) -> Parsed<Secret>,
) -> Option<Live> {
    let (direct_layer, file_layer) = (reader.layer(direct), reader.layer(file));
    if direct_layer == Layer::CommandLine {
        let remedy = format!(
            "other users can read a command line; put it in {}, or use --{}",
            direct.variable(),
            file.flag
        );
        reader.refuse_value(direct, &remedy);
        return None;
    }
    if direct_layer == file_layer && reader.is_given(file) {
        reader.refuse_both(direct, file, ONLY_ONE);
    }
    let (setting, source) = if direct_layer > file_layer {
        (direct, Ok(reader.live(direct)?))
    } else {
        (file, Live::file(path(reader, file)?))
    };
    let live = source.and_then(|source| checked(source, check));
    live.map_err(|why| reader.refuse_value(setting, &why)).ok()
}

/// OAuth2 client credentials.
#[derive(Clone, Debug)]
pub struct OAuth {
    pub token_url: Url,
    pub client_id: Live,
    pub client_secret: Live,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// More fields for the body of the token request.
    pub params: Vec<(String, Secret)>,
}

/// The settings of one OAuth client.
pub(super) struct OAuthSettings {
    pub token_url: &'static Setting,
    pub client_id: &'static Setting,
    /// The secret itself, and its file.
    pub secrets: [&'static Setting; 2],
    pub scope: &'static Setting,
    pub audience: &'static Setting,
    pub params: &'static Setting,
}

pub(super) fn oauth(reader: &mut Reader, settings: &OAuthSettings) -> Option<OAuth> {
    let OAuthSettings { token_url, client_id, secrets, scope, audience, params } = *settings;
    let needed = [&[token_url][..], &[client_id], &secrets];
    let given = reader.first_given(&[&needed.concat()[..], &[scope, audience, params]].concat())?;
    let named =
        |either: &[&Setting]| Vec::from_iter(either.iter().map(ToString::to_string)).join(" or ");
    let missing = needed.into_iter().filter(|either| reader.first_given(either).is_none());
    let missing = Vec::from_iter(missing.map(named)).join(", and ");
    if !missing.is_empty() {
        reader.refuse_value(given, &format!("OAuth also needs {missing}"));
    }
    let text = |text: &str| not_blank(text).map(|text| text.expose().to_owned());
    let token_url = reader.one(token_url, |text| match values::url(text)? {
        url if url.login.is_some() => {
            Err(format!("a login has no place here; give it in {client_id} and {}", secrets[1]))
        }
        url => Ok(url),
    });
    let client_id = reader.one(client_id, text).and(reader.live(client_id));
    let client_secret = secret(reader, secrets, not_blank);
    let (scope, audience) = (reader.one(scope, text), reader.one(audience, text));
    let params = reader.many(params, |item| {
        let pair = item.split_once('=').filter(|(name, _)| !name.trim().is_empty());
        let (name, value) = pair.ok_or("write it as NAME=VALUE")?;
        let is_taken = match name.trim() {
            "grant_type" | "client_id" | "client_secret" => true,
            "scope" => scope.is_some(),
            "audience" => audience.is_some(),
            _ => false,
        };
        if is_taken {
            return Err(format!("the other OAuth settings already give {name}; leave it out"));
        }
        Ok((name.trim().to_owned(), Secret::new(value.trim())))
    });
    Some(OAuth {
        token_url: token_url?,
        client_id: client_id?,
        client_secret: client_secret?,
        scope,
        audience,
        params,
    })
}

pub(super) fn headers(reader: &mut Reader, setting: &Setting) -> Vec<(HeaderName, Live)> {
    let mut headers: Vec<(HeaderName, Live)> = Vec::new();
    for name in reader.many(setting, header_name) {
        if headers.iter().any(|(earlier, _)| *earlier == name) {
            let why =
                format!("{name} is given twice; give it once, with commas between its values");
            reader.refuse_value(setting, &why);
            continue;
        }
        let value = reader.typed.effective(setting).into_iter().find_map(|given| {
            let (text, name) = (given.text.to_str()?, name.clone());
            let by_lines = matches!(given.origin, Origin::Variable(_));
            value_in(text, by_lines, &name)?;
            let source = given.live.clone().unwrap_or_else(|| Live::fixed(text));
            Some(checked(source, move |text| {
                header_text(value_in(text, by_lines, &name).unwrap_or_default())
            }))
        });
        match value {
            Some(Ok(value)) => headers.push((name, value)),
            Some(Err(why)) => reader.refuse_value(setting, &format!("in {name}, {why}")),
            None => {}
        }
    }
    headers
}

fn value_in<'t>(text: &'t str, by_lines: bool, name: &HeaderName) -> Option<&'t str> {
    let mut items = text.split(|c| by_lines && c == '\n').filter_map(|item| item.split_once(':'));
    Some(items.find(|(found, _)| found.trim().eq_ignore_ascii_case(name.as_str()))?.1)
}

pub(super) fn http_name(text: &str) -> Option<HeaderName> {
    HeaderName::try_from(text.trim()).ok().filter(|_| text.len() <= LONGEST_NAME)
}

pub(super) fn frames_request(name: &HeaderName) -> bool {
    RESERVED_HEADERS.contains(&name.as_str())
}

fn header_name(item: &str) -> Parsed<HeaderName> {
    let name = (item.split_once(':').and_then(|(name, _)| http_name(name)))
        .ok_or("write it as 'Name: value', with letters, digits and dashes in the name")?;
    if name == header::PROXY_AUTHORIZATION {
        return Err(format!(
            "{name} would reach the server; put the login in the proxy's variable"
        ));
    }
    if frames_request(&name) {
        return Err(format!("setting {name} would break the request; leave it out"));
    }
    Ok(name)
}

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

    fn key(&self) -> Result<(Secret, PrivateKeyDer<'static>), String> {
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

pub(super) fn tls(reader: &mut Reader, [ca_file, cert_file, key_file]: [&Setting; 3]) -> TlsFiles {
    let authorities = pem_file(reader, ca_file, PemFile::authorities);
    TlsFiles { authorities, identity: identity(reader, [cert_file, key_file]) }
}

pub(super) fn identity(
    reader: &mut Reader,
    [cert_file, key_file]: [&Setting; 2],
) -> Option<Identity> {
    let certificate = pem_file(reader, cert_file, PemFile::certificates);
    let key = pem_file(reader, key_file, PemFile::key);
    for (one, other) in [(cert_file, key_file), (key_file, cert_file)] {
        if reader.is_given(one) && !reader.is_given(other) {
            reader.refuse_value(one, &format!("set {other} too; both may name the same file"));
        }
    }
    let identity = certificate.zip(key).map(|(certificate, key)| Identity { certificate, key });
    if let Some(Err(why)) = identity.as_ref().map(Identity::pair) {
        reader.refuse(format!("{cert_file} and {key_file}: {why}"));
    }
    identity
}

pub(super) fn pem_file<T>(
    reader: &mut Reader,
    setting: &Setting,
    content: fn(&PemFile) -> Parsed<T>,
) -> Option<PemFile> {
    let file = PemFile::open(path(reader, setting)?).and_then(|file| content(&file).map(|_| file));
    file.map_err(|why| reader.refuse_value(setting, &why)).ok()
}
