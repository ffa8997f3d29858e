//! Amazon MSK's IAM login. Its OAUTHBEARER token is a URL that is signed with AWS credentials, and
//! that nobody calls: the broker only has the signature verified.

mod chain;
mod metadata;
mod profile;
mod service;
mod sts;

use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{SignatureLocation, SigningSettings};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use log::{info, warn};
use ureq::http::Request;

use self::chain::Source;
use self::profile::Profiles;
use self::service::{Credentials, failure, sign, variable};
use crate::config::settings::AWS_REGION;
use crate::config::{Iam, Secret, aws_region};
use crate::http::{Token, USER_AGENT, url_encoded};
use crate::kafka::KafkaError;
use crate::verdict::Failure;

/// The same as that of Amazon's own signers.
const TOKEN_LIFETIME: Duration = Duration::from_secs(900);

pub struct Signer {
    settings: Iam,
    region: String,
    sts_region: String,
    /// The source that has worked, which is then the only one asked, and what it last gave.
    last: Option<(Source, Credentials)>,
    is_failing: bool,
}

impl Signer {
    /// Makes no connection. An error is a mistake in the settings.
    pub fn new(settings: &Iam) -> Result<Self, String> {
        let local = || local_region(settings);
        let region = settings.region.clone().map_or_else(local, |it| Ok(Some(it)))?;
        let region = region.ok_or_else(|| {
            format!(
                "the MSK cluster's region is not in the brokers' names, AWS_REGION, \
                 AWS_DEFAULT_REGION or the AWS profile; set {AWS_REGION}"
            )
        })?;
        let sts_region = settings.sts_region.clone().or_else(|| local().ok()?);
        let sts_region = sts_region.unwrap_or_else(|| region.clone());
        chain::find(settings, &sts_region)?;
        Ok(Self { settings: settings.clone(), region, sts_region, last: None, is_failing: false })
    }

    /// Fetches credentials, and says where they came from.
    pub fn describe(&mut self) -> Result<String, Failure> {
        let (source, credentials) = self.fetch()?;
        self.sign(&credentials)?;
        Ok(format!("from {source}, for {}", self.region))
    }

    pub(super) fn token(&mut self) -> Result<Token, Failure> {
        let credentials = self.credentials()?;
        self.sign(&credentials)
    }

    fn sign(&self, credentials: &Credentials) -> Result<Token, Failure> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(TOKEN_LIFETIME);
        let url =
            format!("https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect", self.region);
        let mut request = service::request(Request::get(url), String::new())?;
        sign(&mut request, &credentials.keys, &self.region, "kafka-cluster", settings)?;
        let url = format!("{}&User-Agent={}", request.uri(), url_encoded(USER_AGENT));
        let lifetime = credentials.time_left().unwrap_or(TOKEN_LIFETIME);
        Ok(Token {
            value: Secret::new(BASE64_URL_SAFE_NO_PAD.encode(url)),
            lifetime: lifetime.clamp(Duration::from_secs(1), TOKEN_LIFETIME),
        })
    }

    /// New ones for each token, or while the source fails, the last ones until they expire.
    fn credentials(&mut self) -> Result<Credentials, Failure> {
        let fetched = self.fetch();
        let was_failing = std::mem::replace(&mut self.is_failing, fetched.is_err());
        match (fetched, &self.last) {
            (Ok((source, credentials)), last) => {
                if last.is_none() || was_failing {
                    info!(event = "credentials_changed"; "the AWS credentials come from {source}");
                }
                self.last = Some((source, credentials.clone()));
                Ok(credentials)
            }
            (Err(problem), Some((_, last))) if last.time_left() > Some(Duration::from_secs(1)) => {
                if !was_failing {
                    warn!(event = "credentials_kept"; "the AWS credentials stay in use until they expire: {problem}");
                }
                Ok(last.clone())
            }
            (Err(problem), _) => Err(problem),
        }
    }

    fn fetch(&self) -> Result<(Source, Credentials), Failure> {
        let source = match &self.last {
            Some((source, _)) => source.clone(),
            None => chain::find(&self.settings, &self.sts_region).map_err(service::mistake)?,
        };
        let credentials = source.fetch()?;
        if credentials.expires.is_some_and(|then| then <= SystemTime::now()) {
            let cause = format!("the AWS credentials from {source} have expired");
            return Err(failure(cause, "check what renews them, and this machine's clock"));
        }
        Ok((source, credentials))
    }
}

/// The region that this machine is set up for.
fn local_region(settings: &Iam) -> Result<Option<String>, String> {
    let named = |name: &str| Some((name.to_owned(), variable(name)?));
    let found = match named("AWS_REGION").or_else(|| named("AWS_DEFAULT_REGION")) {
        None => {
            let name = settings.profile.clone().or_else(profile::named);
            let name = name.as_deref().unwrap_or(profile::DEFAULT);
            let region = Profiles::read()?.get(name, "region");
            region.map(|region| (format!("the AWS profile {name}"), region))
        }
        found => found,
    };
    let checked = |(place, text): (String, String)| {
        aws_region(&text).map_err(|why| format!("{place} names no AWS region; {why}"))
    };
    found.map(checked).transpose()
}

pub(super) fn on_refusal(error: KafkaError) -> KafkaError {
    let remedy = match error.cause.contains("mechanism handshake failed") {
        true => "this listener has no IAM login: use the cluster's BootstrapBrokerStringSaslIam",
        false => {
            "allow kafka-cluster:Connect on the cluster in the IAM policy of this role or user, and \
             check the region (--aws-region) and this machine's clock"
        }
    };
    KafkaError { remedy: Some(remedy), ..error }
}
