//! Translates the `ssl.*` entries.

use super::stores::{self, Format};
use super::translate::{IGNORED, Line, Outcome, set};

impl Line<'_> {
    pub fn tls(&self) -> Result<Outcome, String> {
        const KEYS: [&str; 3] = ["ssl.key.location", "ssl.key.pem", "ssl.keystore.location"];
        let replaced = Outcome::Ignored(Some("replaced by a stronger setting"));
        let name = self.name;
        Ok(match name {
            // The bytes tell the type, and a PEM truststore has no password.
            "ssl.truststore.type" | "ssl.keystore.type" | "ssl.truststore.password"
                if self.value().is_ok_and(|kind| !kind.eq_ignore_ascii_case("PKCS11"))
                    || name.ends_with("password") =>
            {
                Outcome::Set(Vec::new())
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
                stores::truststore(&path, "ssl.ca.location")?;
                set("ssl.ca.location", path)
            }
            "ssl.keystore.location" => self.keystore()?,
            "ssl.truststore.certificates" => set("ssl.ca.pem", stores::inline_pem(&self.value()?)?),
            "ssl.keystore.key" => set("ssl.key.pem", stores::inline_pem(&self.value()?)?),
            "ssl.keystore.certificate.chain" => {
                set("ssl.certificate.pem", stores::inline_pem(&self.value()?)?)
            }
            "ssl.enabled.protocols" if !self.value()?.contains("TLSv1.2") => {
                return Err(
                    "librdkafka can't limit TLS versions; remove it, and set MinProtocol in \
                            OpenSSL's configuration file (OPENSSL_CONF)"
                        .into(),
                );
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
                return Err(
                    "those are Java's names; list OpenSSL's for TLS 1.2 with colons between \
                            them, which `openssl ciphers -convert NAME` gives"
                        .into(),
                );
            }
            "ssl.engine.factory.class"
            | "ssl.provider"
            | "ssl.keystore.type"
            | "ssl.truststore.type" => {
                return Err(
                    "Java's TLS providers can't run here; remove it, and name PEM files in \
                            ssl.ca.location, ssl.certificate.location and ssl.key.location"
                        .into(),
                );
            }
            _ => self.general()?,
        })
    }

    fn keystore(&self) -> Result<Outcome, String> {
        let path = self.value()?;
        if stores::keystore(&path)? == Format::Pem {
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
