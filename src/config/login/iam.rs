//! AWS_MSK_IAM: the cluster's region, and the options that Amazon's Java library takes.

use std::collections::BTreeMap;

use crate::config::property::{Chosen, parsed};
use crate::config::reader::Reader;
use crate::config::secrets::Secret;
use crate::config::settings::AWS_REGION;
use crate::config::values::Parsed;

/// librdkafka's property for whatever makes the tokens.
pub(super) const OPTIONS: &str = "sasl.oauthbearer.config";

const OF_A_ROLE: [&str; 5] = [
    "awsRoleSessionName",
    "awsRoleExternalId",
    "awsRoleAccessKeyId",
    "awsRoleSecretAccessKey",
    "awsRoleSessionToken",
];

/// None of these changes who logs in.
const IGNORED: [&str; 4] =
    ["awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs", "awsAddDefaultProviders"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Iam {
    /// From the setting or the brokers' names.
    pub region: Option<String>,
    /// Stands in for the whole chain of sources.
    pub profile: Option<String>,
    pub role: Option<AwsRole>,
    /// Assume the role, in place of those that the chain finds.
    pub keys: Option<AwsKeys>,
    pub sts_region: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AwsRole {
    pub arn: String,
    pub session_name: Option<String>,
    pub external_id: Option<Secret>,
    pub seconds: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AwsKeys {
    pub id: Secret,
    pub secret: Secret,
    pub session_token: Option<Secret>,
}

impl AwsKeys {
    /// `names` are those of the id, the secret and the session's token, wherever `find` looks.
    pub fn find(
        names: [&str; 3],
        find: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, String> {
        let half = |has: usize| Err(format!("{} comes without {}", names[has], names[1 - has]));
        match names.map(|name| find(name).filter(|it| !it.is_empty()).map(Secret::new)) {
            [Some(id), Some(secret), session_token] => Ok(Some(Self { id, secret, session_token })),
            [None, None, _] => Ok(None),
            [Some(_), None, _] => half(0),
            [None, Some(_), _] => half(1),
        }
    }
}

pub(super) fn resolve(reader: &mut Reader, chosen: &Chosen, hosts: &[String]) -> Iam {
    let region = reader.one(&AWS_REGION, aws_region);
    let region = region.or_else(|| hosts.iter().find_map(|host| region_in(host)));
    Iam { region, ..parsed(reader, chosen, OPTIONS, options).unwrap_or_default() }
}

/// It becomes part of a host's name, so nothing else may pass for one.
pub fn aws_region(text: &str) -> Result<String, String> {
    let is_word = |word: &&str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase());
    match &Vec::from_iter(text.trim().split('-'))[..] {
        [words @ .., number]
            if words.len() >= 2 && words.iter().all(is_word) && number.parse::<u8>().is_ok() =>
        {
            Ok(text.trim().into())
        }
        _ => Err("use a region's code, such as eu-west-1".into()),
    }
}

/// As in `b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<String> {
    let labels = Vec::from_iter(host.split('.'));
    labels.windows(3).find_map(|three| match three {
        ["kafka" | "kafka-serverless", region, "amazonaws" | "api" | "on"] => {
            aws_region(region).ok()
        }
        _ => None,
    })
}

/// No error shows a word of `text`, which may hold a key.
fn options(text: &str) -> Parsed<Iam> {
    let malformed = || "write NAME=VALUE pairs with spaces between them".to_owned();
    let words = shlex::split(text).ok_or_else(malformed)?;
    let pairs = words.iter().map(|word| word.split_once('=').ok_or_else(malformed));
    let options: BTreeMap<&str, &str> = pairs.collect::<Result<_, _>>()?;
    let known = [&["awsProfileName", "awsStsRegion", "awsRoleArn"][..], &OF_A_ROLE].concat();
    if !options.keys().all(|name| known.contains(name) || IGNORED.contains(name)) {
        return Err(format!("it has an option that is not supported; use {}", known.join(", ")));
    } else if let Some((name, _)) = options.iter().find(|(_, value)| value.is_empty()) {
        return Err(format!("{name} is empty; give it a value, or remove it"));
    }
    let get = |name: &str| options.get(name).map(|value| (*value).to_owned());
    let [session_name, external_id, keys @ ..] = OF_A_ROLE;
    let role = get("awsRoleArn").map(|arn| AwsRole {
        arn,
        session_name: get(session_name),
        external_id: get(external_id).map(Secret::new),
        seconds: None,
    });
    let profile = get("awsProfileName");
    match (&role, OF_A_ROLE.iter().find(|name| options.contains_key(*name))) {
        (None, Some(name)) => return Err(format!("{name} needs awsRoleArn")),
        (Some(_), _) if profile.is_some() => Err(
            "given both awsProfileName and awsRoleArn, Java logs in as the profile and not as the \
             role; keep one, or give the profile a role_arn",
        )?,
        _ => {}
    }
    let sts_region = get("awsStsRegion").filter(|it| it != "aws-global").map(|it| aws_region(&it));
    let sts_region = sts_region.transpose().map_err(|why| format!("for awsStsRegion, {why}"))?;
    Ok(Iam { region: None, profile, role, keys: AwsKeys::find(keys, get)?, sts_region })
}
