//! Asks librdkafka whether it takes a property, without making a client.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

/// The reason is librdkafka's own, and may repeat the value.
pub fn check(name: &str, value: &str) -> Result<(), String> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(_, reason, ..)) => Err(reason),
        Err(other) => Err(other.to_string()),
    }
}
