//! Translates the `sasl.*` entries.

use super::translate::{Line, Outcome};
use super::{jaas, names, stores};
use crate::config::kafka_login::NO_IAM;

const NO_JAVA: &str = "a Java class can't run here; remove it, and log in with sasl.username and \
    sasl.password, or with sasl.oauthbearer.token.endpoint.url, .client.id and .client.secret";

impl Line<'_> {
    pub fn login(&self) -> Result<Outcome, String> {
        const STOCK: &str = "\
            OAuthBearerLoginCallbackHandler ClientCredentialsJwtRetriever DefaultJwtRetriever
            DefaultJwtValidator ClientJwtValidator SaslClientCallbackHandler DefaultLogin";
        Ok(match self.name {
            "sasl.jaas.config" => self.jaas()?,
            name if name.ends_with(".class") => {
                let class = self.value()?;
                let short = class.rsplit('.').next().unwrap_or_default();
                if !(class.starts_with("org.apache.kafka.") && names::is_in(STOCK, short)) {
                    return Err(if short.starts_with("IAM") { NO_IAM } else { NO_JAVA }.into());
                }
                Outcome::Set(Vec::new())
            }
            // Java has no such switch: there the address is enough.
            "sasl.oauthbearer.token.endpoint.url"
                if self.other("sasl.oauthbearer.method").is_none() =>
            {
                let method = ("sasl.oauthbearer.method".into(), "oidc".into());
                Outcome::Set(vec![method, (self.name.into(), self.value()?)])
            }
            _ => self.general()?,
        })
    }

    fn jaas(&self) -> Result<Outcome, String> {
        // References inside the entry are expanded after parsing, so a password may hold a quote.
        let is_whole = self.entry.value.starts_with("${");
        let login = jaas::parse(&if is_whole { self.value()? } else { self.entry.value.clone() })?;
        let is_oauth = match login.module.as_str() {
            "PlainLoginModule" | "ScramLoginModule" => false,
            "OAuthBearerLoginModule" => true,
            "IAMLoginModule" => return Err(NO_IAM.into()),
            "Krb5LoginModule" => {
                return Err(
                    "this build has no Kerberos; use a listener with mTLS, PLAIN, SCRAM or \
                            OAUTHBEARER"
                        .into(),
                );
            }
            _ => return Err(NO_JAVA.into()),
        };
        let mut pairs = Vec::new();
        let mut extensions = Vec::new();
        for (option, text) in login.options {
            let value = if is_whole { text } else { self.files.expand(self.entry, &text)? };
            let name = match (is_oauth, option.as_str()) {
                (false, "username") => "sasl.username",
                (false, "password") => "sasl.password",
                (true, "clientId") => "sasl.oauthbearer.client.id",
                (true, "clientSecret") => "sasl.oauthbearer.client.secret",
                (true, "scope") => "sasl.oauthbearer.scope",
                (_, "serviceName") | (true, "ssl.truststore.type" | "ssl.truststore.password") => {
                    continue;
                }
                (true, "ssl.truststore.location") if self.is_overridden(&["https.ca.location"]) => {
                    continue;
                }
                (true, "ssl.truststore.location") => {
                    stores::truststore(&value, "https.ca.location")?;
                    "https.ca.location"
                }
                (true, _) if option.starts_with("extension_") && !value.contains(',') => {
                    extensions.push(format!("{}={value}", &option["extension_".len()..]));
                    continue;
                }
                (false, "tokenauth") if value.eq_ignore_ascii_case("false") => continue,
                (false, "tokenauth") => {
                    return Err("librdkafka has no delegation tokens; use a SCRAM user".into());
                }
                (false, _) => return Err(untranslatable("username and password")),
                (true, _) => {
                    return Err(untranslatable(
                        "clientId, clientSecret, scope, ssl.truststore.location and \
                         extension_NAME with no comma",
                    ));
                }
            };
            // In Java, a property of its own beats the option.
            let own = name.replace(".client.", ".client.credentials.client.");
            if !is_oauth || self.other(&own).is_none() {
                pairs.push((name.to_owned(), value));
            }
        }
        if !extensions.is_empty() {
            pairs.push(("sasl.oauthbearer.extensions".into(), extensions.join(",")));
        }
        Ok(Outcome::Set(pairs))
    }
}

fn untranslatable(known: &str) -> String {
    format!("it has an option that can't be translated; keep only {known}")
}
