//! The consumer's `sasl.jaas.config`, as librdkafka's properties with references for its secrets.

use super::document::Text;
use super::sink::Sink;
use crate::config::client_file::java::{self, Login, is_in};

pub const BY_FILE: &str = "it is not translated. Put the consumer's login in a client.properties, \
    as Java has it, and name that file in duraton.propertiesFiles";

const IAM_PLAIN: &str = "\
    awsProfileName awsRoleArn awsRoleSessionName awsStsRegion awsDebugCreds awsMaxRetries
    awsMaxBackOffTimeMs awsAddDefaultProviders";

const IAM_SECRETS: &str =
    "awsRoleExternalId awsRoleAccessKeyId awsRoleSecretAccessKey awsRoleSessionToken";

/// `is_iam_bearer` says that Amazon's handler stands behind an `OAuthBearerLoginModule`.
pub fn translate(
    sink: &mut Sink,
    key: &str,
    entry: &str,
    is_iam_bearer: bool,
) -> Vec<(String, Text)> {
    let translated = match java::jaas(entry) {
        Err(_) if entry.starts_with("${") => Err(BY_FILE.into()),
        Err(why) => Err(format!("{why}. Then import again")),
        Ok(Login { module, options }) => match module.as_str() {
            "Krb5LoginModule" => kerberos(sink, key, &options),
            "IAMLoginModule" => iam(sink, key, &options),
            "OAuthBearerLoginModule" if is_iam_bearer => iam(sink, key, &options),
            "OAuthBearerLoginModule" | "PlainLoginModule" | "ScramLoginModule" => {
                credentials(sink, key, &options)
            }
            _ => Err(BY_FILE.into()),
        },
    };
    translated.inspect_err(|why| sink.unresolved(key, why)).unwrap_or_default()
}

type Options = [(String, String)];
type Translated = Result<Vec<(String, Text)>, String>;

/// Its name is not shown: after a stray quote, any word may be part of a password.
fn unknown_option() -> String {
    format!("it has an option that has no equivalent, so {BY_FILE}")
}

fn kerberos(sink: &mut Sink, key: &str, options: &Options) -> Translated {
    let pairs = java::kerberos(options).map_err(|why| format!("{why}. Then import again"))?;
    Ok(Vec::from_iter(pairs.into_iter().map(|(name, value)| (name, sink.plain(key, &value)))))
}

fn iam(sink: &mut Sink, key: &str, options: &Options) -> Translated {
    if !options.iter().all(|(option, _)| is_in(IAM_PLAIN, option) || is_in(IAM_SECRETS, option)) {
        return Err(unknown_option());
    }
    let options = Vec::from_iter(options.iter().map(|(option, value)| {
        let Text(text) = match is_in(IAM_PLAIN, option) {
            true => sink.plain(key, value),
            false => {
                sink.secret_as(&format!("kafka.{option}"), &format!("the {option} in {key}"), value)
            }
        };
        (option.clone(), text)
    }));
    Ok(Vec::from_iter(java::iam(&options).into_iter().map(|(name, text)| (name, Text(text)))))
}

fn credentials(sink: &mut Sink, key: &str, options: &Options) -> Translated {
    let mut named = Vec::new();
    for (option, value) in options {
        if option == "serviceName" {
            continue;
        }
        let (name, _) = java::credential(option).ok_or_else(unknown_option)?;
        named.push((name, option, value));
    }
    let property = |(name, option, value): (&str, &String, &String)| {
        let text = match option.as_str() {
            "scope" => sink.plain(key, value),
            _ => sink.secret_as(&format!("kafka.{name}"), &format!("the {option} in {key}"), value),
        };
        (name.to_owned(), text)
    };
    Ok(Vec::from_iter(named.into_iter().map(property)))
}
