//! Picks the source of AWS credentials. The first that is set up is the one: its failure is an error,
//! and never a reason to log in as whoever comes next.

use std::fmt;

use super::metadata::{Container, Instance};
use super::profile::{self, Profiles};
use super::service::{Credentials, failure, mistake, token_in, variable};
use super::sts::{Proof, Sts};
use crate::config::{AwsKeys, AwsRole, Iam, Secret};
use crate::verdict::Failure;

const VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const PROFILE_KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];

/// A profile's keys that ask for a person, and what each stands for.
const UNSUPPORTED: [(&str, &str); 5] = [
    ("sso_session", "SSO"),
    ("sso_start_url", "SSO"),
    ("sso_account_id", "SSO"),
    ("login_session", "a console login"),
    ("mfa_serial", "MFA"),
];

#[derive(Clone)]
pub(super) enum Source {
    /// With where they are.
    Keys(AwsKeys, &'static str),
    /// Read again for each fetch, since tools rewrite the files.
    Profile {
        name: String,
        sts_region: String,
    },
    Process(Secret),
    Role(AwsRole, Sts, Box<Source>),
    /// With the path of its token.
    WebIdentity(AwsRole, Sts, String),
    Container(Container),
    Instance(Instance),
    /// Nothing is set up, which leaves the instance to be tried. With the places that had none.
    LastResort(Option<Instance>, String),
}

/// Makes no connection. An error is a mistake in the settings.
pub(super) fn find(settings: &Iam, sts_region: &str) -> Result<Source, String> {
    let base = match (&settings.keys, &settings.profile) {
        (Some(keys), _) => Source::Keys(keys.clone(), "awsRoleAccessKeyId"),
        (_, Some(name)) => {
            required(&Profiles::read()?, name, sts_region, &[])?;
            Source::Profile { name: name.clone(), sts_region: sts_region.into() }
        }
        _ => usual(sts_region)?,
    };
    Ok(match &settings.role {
        Some(role) => Source::Role(role.clone(), Sts::new(sts_region)?, base.into()),
        None => base,
    })
}

fn usual(sts_region: &str) -> Result<Source, String> {
    if let Some(source) = environment()? {
        return Ok(source);
    }
    let (profiles, named) = (Profiles::read()?, profile::named());
    let name = named.as_deref().unwrap_or(profile::DEFAULT);
    if (named.is_some() || profiles.has(name))
        && of_profile(&profiles, name, sts_region, &[])?.is_some()
    {
        return Ok(Source::Profile { name: name.into(), sts_region: sts_region.into() });
    }
    if let Some(path) = variable("AWS_WEB_IDENTITY_TOKEN_FILE") {
        let arn = variable("AWS_ROLE_ARN")
            .ok_or("AWS_WEB_IDENTITY_TOKEN_FILE comes without AWS_ROLE_ARN; set both or neither")?;
        let session_name = variable("AWS_ROLE_SESSION_NAME");
        let role = AwsRole { arn, session_name, ..AwsRole::default() };
        return Ok(Source::WebIdentity(role, Sts::new(sts_region)?, path));
    }
    if let Some(container) = Container::find()? {
        return Ok(Source::Container(container));
    }
    let looked = format!(
        "{}, the profile {name} in {}, AWS_WEB_IDENTITY_TOKEN_FILE or AWS_CONTAINER_CREDENTIALS_*",
        VARIABLES[0], profiles.files
    );
    Ok(Source::LastResort(Instance::unless_disabled()?, looked))
}

fn environment() -> Result<Option<Source>, String> {
    let keys =
        AwsKeys::find(VARIABLES, variable).map_err(|why| format!("{why}; set both or neither"));
    Ok(keys?.map(|keys| Source::Keys(keys, "the environment")))
}

fn required(
    profiles: &Profiles,
    name: &str,
    sts_region: &str,
    way: &[&str],
) -> Result<Source, String> {
    of_profile(profiles, name, sts_region, way)?.ok_or_else(|| {
        format!(
            "the AWS profile {name} has no credentials; give it keys, a role_arn or a \
             credential_process"
        )
    })
}

/// `way` has the profiles that led here by `source_profile`.
fn of_profile(
    profiles: &Profiles,
    name: &str,
    sts_region: &str,
    way: &[&str],
) -> Result<Option<Source>, String> {
    let refusal = |why: &str| format!("the AWS profile {name} {why}");
    if !profiles.has(name) {
        let files = &profiles.files;
        return Err(refusal(&format!("is not in {files}; check its name, and whose home that is")));
    }
    let get = |key: &str| profiles.get(name, key);
    let keys = AwsKeys::find(PROFILE_KEYS, get)
        .map_err(|why| refusal(&format!("is incomplete: {why}; set both")))?;
    let keys = keys.map(|keys| Source::Keys(keys, "a profile's keys"));
    // As a source, a profile stands for its own keys. That is how it can be its own.
    if keys.is_some() && !way.is_empty() {
        return Ok(keys);
    } else if way.contains(&name) || way.len() > 16 {
        return Err(refusal(
            "is in a circle of source_profile; end it at one that has credentials",
        ));
    }
    let arn = get("role_arn");
    let applies = |key: &str| get(key).is_some() && (key != "mfa_serial" || arn.is_some());
    if let Some((key, what)) = UNSUPPORTED.iter().find(|(key, _)| applies(key)) {
        return Err(refusal(&format!(
            "uses {what} ({key}), which is not supported; use another profile with credential_process \
             = aws configure export-credentials --profile {name}"
        )));
    }
    let Some(arn) = arn else {
        if get("web_identity_token_file").is_some() {
            return Err(refusal("has web_identity_token_file without role_arn; set both"));
        }
        return Ok(keys.or_else(|| get(profile::PROCESS).map(Secret::new).map(Source::Process)));
    };
    let role = AwsRole {
        arn,
        session_name: get("role_session_name"),
        external_id: get("external_id").map(Secret::new),
        seconds: get("duration_seconds"),
    };
    let sts = Sts::new(sts_region)?;
    let base = match ["source_profile", "credential_source", "web_identity_token_file"].map(get) {
        [Some(source), None, None] => {
            required(profiles, &source, sts_region, &[way, &[name]].concat())?
        }
        [None, Some(source), None] => match &*source.to_lowercase() {
            "environment" => environment()?,
            "ecscontainer" => Container::find()?.map(Source::Container),
            "ec2instancemetadata" => Instance::unless_disabled()?.map(Source::Instance),
            _ => None,
        }
        .ok_or_else(|| {
            refusal(
                "has a credential_source that is not set up here; use Environment, EcsContainer or \
                 Ec2InstanceMetadata, with its variables",
            )
        })?,
        [None, None, Some(path)] => return Ok(Some(Source::WebIdentity(role, sts, path))),
        _ => Err(refusal(
            "has a role_arn; give it just one of source_profile, credential_source and \
             web_identity_token_file",
        ))?,
    };
    Ok(Some(Source::Role(role, sts, base.into())))
}

impl Source {
    pub fn fetch(&self) -> Result<Credentials, Failure> {
        match self {
            Self::Keys(keys, _) => Ok(keys.clone().into()),
            Self::Profile { name, sts_region } => {
                let source = Profiles::read().and_then(|it| required(&it, name, sts_region, &[]));
                source.map_err(mistake)?.fetch()
            }
            Self::Process(line) => profile::run(line),
            Self::Role(role, sts, base) => sts.assume(role, &Proof::Keys(base.fetch()?.keys)),
            Self::WebIdentity(role, sts, path) => {
                sts.assume(role, &Proof::WebIdentity(token_in(path)?))
            }
            Self::Container(container) => container.fetch(),
            Self::Instance(instance) => instance.fetch(),
            Self::LastResort(instance, looked) => {
                let why = match instance.as_ref().map(Instance::fetch) {
                    Some(Ok(credentials)) => return Ok(credentials),
                    Some(Err(failure)) => failure.cause,
                    None => format!("{} turns the instance's off", Instance::DISABLED),
                };
                Err(failure(
                    format!("there are no AWS credentials in {looked}, and {why}"),
                    "set one of those up, or give the instance a role; a container on EC2 needs a \
                     metadata hop limit of 2",
                ))
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(_, place) => f.write_str(place),
            Self::Profile { name, .. } => write!(f, "the profile {name}"),
            Self::Process(_) => f.write_str("a credential_process"),
            Self::Role(role, _, base) => write!(f, "the role {}, by {base}", role.arn),
            Self::WebIdentity(role, ..) => write!(f, "the role {}, by a web identity", role.arn),
            Self::Container(_) => f.write_str("the container's role"),
            Self::Instance(_) | Self::LastResort(..) => f.write_str("the instance's role"),
        }
    }
}
