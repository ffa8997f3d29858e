//! Translates the properties of the login and of TLS.

use super::{IGNORED, Line, NOTHING, Outcome, set};
use crate::config::catalogue::split_client;
use crate::config::client_file::java::{self, Format, IAM_BEARER_HANDLER, untranslatable};
use crate::config::login::IAM;

const NO_JAVA: &str = "a Java class can't run here; remove it, and log in with sasl.username and \
    sasl.password, or with sasl.oauthbearer.token.endpoint.url, .client.id and .client.secret";

const IAM_HANDLER: &str = "software.amazon.msk.auth.iam.IAMClientCallbackHandler";

impl Line<'_> {
    pub(super) fn login(&self) -> Result<Outcome, String> {
        const STOCK: &str = "\
            OAuthBearerLoginCallbackHandler ClientCredentialsJwtRetriever DefaultJwtRetriever
            DefaultJwtValidator ClientJwtValidator SaslClientCallbackHandler DefaultLogin";
        Ok(match self.name {
            "sasl.jaas.config" => self.jaas()?,
            name if name.ends_with(".class") => {
                let class = self.value()?;
                let short = class.rsplit('.').next().unwrap_or_default();
                let is_stock = class.starts_with("org.apache.kafka.") && java::is_in(STOCK, short);
                if !is_stock && ![IAM_HANDLER, IAM_BEARER_HANDLER].contains(&&*class) {
                    return Err(NO_JAVA.into());
                }
                NOTHING
            }
            "sasl.mechanism" if self.has_iam_bearer() && self.value()? == "OAUTHBEARER" => {
                set(self.name, IAM)
            }
            // In Java's files the first is only the program's path.
            "sasl.kerberos.kinit.cmd" | "sasl.kerberos.min.time.before.relogin"
                if self.latest.keys().any(|key| java::is_java_only(split_client(key).1)) =>
            {
                IGNORED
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

    fn has_iam_bearer(&self) -> bool {
        self.other("sasl.login.callback.handler.class").is_some_and(|it| it == IAM_BEARER_HANDLER)
    }

    fn jaas(&self) -> Result<Outcome, String> {
        // References inside the entry are expanded after parsing, so a password may hold a quote.
        let is_whole = self.entry.value.starts_with("${");
        let login = java::jaas(&if is_whole { self.value()? } else { self.entry.value.clone() })?;
        let expand = |(option, text): (String, String)| {
            Ok((option, if is_whole { text } else { self.files.expand(self.entry, &text)? }))
        };
        let options: Vec<_> =
            login.options.into_iter().map(expand).collect::<Result<_, String>>()?;
        let is_oauth = match login.module.as_str() {
            "PlainLoginModule" | "ScramLoginModule" => false,
            "OAuthBearerLoginModule" if !self.has_iam_bearer() => true,
            "OAuthBearerLoginModule" | "IAMLoginModule" => {
                return Ok(Outcome::Set(java::iam(&options)));
            }
            "Krb5LoginModule" => {
                let mut pairs = java::kerberos(&options)?;
                if self.other("sasl.mechanism").is_none() {
                    pairs.push(("sasl.mechanism".into(), "GSSAPI".into()));
                }
                return Ok(Outcome::Set(pairs));
            }
            _ => return Err(NO_JAVA.into()),
        };
        let mut pairs = Vec::new();
        let mut extensions = Vec::new();
        for (option, value) in options {
            let name = match (is_oauth, option.as_str()) {
                _ if let Some((name, of_oauth)) = java::credential(&option)
                    && of_oauth == is_oauth =>
                {
                    name
                }
                (_, "serviceName") | (true, "ssl.truststore.type" | "ssl.truststore.password") => {
                    continue;
                }
                (true, "ssl.truststore.location") if self.is_overridden(&["https.ca.location"]) => {
                    continue;
                }
                (true, "ssl.truststore.location") => {
                    java::truststore(&value, "https.ca.location")?;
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

    pub(super) fn tls(&self) -> Result<Outcome, String> {
        const KEYS: [&str; 3] = ["ssl.key.location", "ssl.key.pem", "ssl.keystore.location"];
        let replaced = Outcome::Ignored(Some("replaced by a stronger setting"));
        let name = self.name;
        Ok(match name {
            // The bytes tell the type, and a PEM truststore has no password.
            "ssl.truststore.type" | "ssl.keystore.type" | "ssl.truststore.password"
                if self.value().is_ok_and(|kind| !kind.eq_ignore_ascii_case("PKCS11"))
                    || name.ends_with("password") =>
            {
                NOTHING
            }
            "ssl.truststore.location" | "ssl.truststore.certificates"
                if self.is_overridden(&["ssl.ca.location", "ssl.ca.pem"]) =>
            {
                replaced
            }
            _ if name.starts_with("ssl.keystore.")
                && name != "ssl.keystore.password"
                && self.is_overridden(&KEYS) =>
            {
                replaced
            }
            "ssl.truststore.location" => {
                let path = self.value()?;
                java::truststore(&path, "ssl.ca.location")?;
                set("ssl.ca.location", path)
            }
            "ssl.keystore.location" => self.keystore()?,
            "ssl.truststore.certificates" => set("ssl.ca.pem", java::inline_pem(&self.value()?)?),
            "ssl.keystore.key" => set("ssl.key.pem", java::inline_pem(&self.value()?)?),
            "ssl.keystore.certificate.chain" => {
                set("ssl.certificate.pem", java::inline_pem(&self.value()?)?)
            }
            "ssl.enabled.protocols" if !self.value()?.contains("TLSv1.2") => {
                Err("librdkafka can't limit TLS versions; remove it, and set MinProtocol in \
                     OpenSSL's configuration file (OPENSSL_CONF)")?
            }
            "ssl.protocol" | "ssl.enabled.protocols" => {
                Outcome::Ignored(Some("OpenSSL agrees the version with the broker"))
            }
            "ssl.keymanager.algorithm" | "ssl.trustmanager.algorithm"
                if matches!(&*self.value()?, "PKIX" | "SunX509") =>
            {
                IGNORED
            }
            "ssl.cipher.suites" if self.value()?.contains("TLS_") => {
                Err("those are Java's names; list OpenSSL's for TLS 1.2 with colons between \
                     them, which `openssl ciphers -convert NAME` gives")?
            }
            "ssl.engine.factory.class"
            | "ssl.provider"
            | "ssl.keystore.type"
            | "ssl.truststore.type" => {
                Err("Java's TLS providers can't run here; remove it, and name PEM files in \
                     ssl.ca.location, ssl.certificate.location and ssl.key.location")?
            }
            _ => self.general()?,
        })
    }

    fn keystore(&self) -> Result<Outcome, String> {
        let path = self.value()?;
        if java::keystore(&path)? == Format::Pem {
            let names = ["ssl.certificate.location", "ssl.key.location"];
            return Ok(Outcome::Set(names.map(|name| (name.to_owned(), path.clone())).into()));
        }
        match (self.other("ssl.key.password"), self.other("ssl.keystore.password")) {
            (Some(key), Some(store)) if key != store => Err(
                "OpenSSL opens a PKCS12 keystore and its key with one password; export it again \
                     with one, and remove ssl.key.password"
                    .into(),
            ),
            _ => Ok(set(self.name, path)),
        }
    }
}
