//! The user's Kafka properties as they are at one moment, with the files that they name.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Cluster, Live, Secret, read_file};

/// librdkafka reads these files once, when a client is made.
const FILES: [&str; 5] = [
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
];

/// One client's properties, under their canonical names.
pub type Properties = BTreeMap<String, Secret>;

/// No `Debug`: the files hold keys.
#[derive(Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub consumer: Properties,
    pub producer: Properties,
    files: BTreeMap<String, Vec<u8>>,
}

impl Snapshot {
    pub fn take(cluster: &Cluster) -> Result<Self, String> {
        let read = |properties: &BTreeMap<String, Live>| {
            let pair = |(name, value): (&String, &Live)| match value.read() {
                Ok(value) => Ok((name.clone(), value)),
                Err(why) => Err(format!("kafka.{name}: {why}")),
            };
            properties.iter().map(pair).collect::<Result<Properties, String>>()
        };
        let (consumer, producer) = (read(&cluster.consumer)?, read(&cluster.producer)?);
        let mut files = BTreeMap::new();
        for (name, path) in
            consumer.iter().chain(&producer).filter(|(name, _)| FILES.contains(&name.as_str()))
        {
            let (text, path) = (path.expose(), Path::new(path.expose()));
            if text == "probe" || text.is_empty() || path.is_dir() {
                continue;
            } else if path.exists() && !path.is_file() {
                return Err(format!(
                    "kafka.{name}: {text} is not a regular file, and every client must read it; save it to one"
                ));
            }
            files.insert(
                text.to_owned(),
                read_file(path).map_err(|why| format!("kafka.{name}: {why}"))?,
            );
        }
        Ok(Self { consumer, producer, files })
    }

    /// The bytes of the file that this property names, if it names one.
    pub fn file(&self, name: &str, value: &Secret) -> Option<&[u8]> {
        self.files.get(value.expose()).filter(|_| FILES.contains(&name)).map(Vec::as_slice)
    }

    /// Whether a later snapshot of `cluster` could differ from this one.
    pub fn can_change(&self, cluster: &Cluster) -> bool {
        !self.files.is_empty()
            || !cluster.consumer.values().chain(cluster.producer.values()).all(Live::is_fixed)
    }

    pub fn differs_only_in_login(&self, other: &Self) -> bool {
        let rest = |properties: &Properties| {
            let mut rest = properties.clone();
            rest.retain(|name, _| name != "sasl.username" && name != "sasl.password");
            rest
        };
        self.files == other.files
            && rest(&self.consumer) == rest(&other.consumer)
            && rest(&self.producer) == rest(&other.producer)
    }

    /// The consumer with the producer's credentials, if they differ from its own.
    pub fn as_producer(&self) -> Option<Self> {
        let is_security = |name: &str| {
            ["sasl.", "ssl.", "security."].iter().any(|prefix| name.starts_with(prefix))
        };
        let own = self.consumer.iter().filter(|(name, _)| !is_security(name));
        let borrowed = self.producer.iter().filter(|(name, _)| is_security(name));
        let consumer: Properties =
            own.chain(borrowed).map(|(name, value)| (name.clone(), value.clone())).collect();
        (consumer != self.consumer).then(|| Self { consumer, ..self.clone() })
    }
}
