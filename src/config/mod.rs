//! The settings: each defined once, gathered as [`Typed`] text, then resolved into a [`Config`].

mod admin;
mod authentication;
mod catalogue;
mod certificates;
mod client_file;
mod destination;
mod effective;
mod file;
mod findings;
mod guarded;
mod kafka_login;
mod live;
mod logging;
mod properties;
mod reader;
mod reference;
mod registry;
mod resolve;
mod resolved;
mod secret;
mod setting;
pub mod settings;
mod shape;
mod snapshot;
mod source;
mod speed;
mod text;
mod typed;
mod values;
mod yaml;

pub use crate::engine::{
    MAX_PARTITIONS, NO_GROUP, OnPoison, Pattern, Source, Speed, Start, Subscription,
};
pub use admin::{Address, Admin, Remote};
pub use authentication::header_text;
pub use certificates::{Identity, Pair, PemFile, TlsFiles, crypto_provider};
pub use destination::{bare_host, is_loopback};
pub use effective::Effective;
pub use findings::{Findings, nearest};
pub use guarded::{FORCED_CONSUMER, FORCED_PRODUCER};
pub use live::{Live, read_file};
pub use logging::Logging;
pub use properties::PropertyCheck;
pub use resolve::{Resolution, resolve};
pub use resolved::*;
pub use secret::Secret;
pub use setting::{Kind, Secrecy, Setting, Subject};
pub use snapshot::{Properties, Snapshot};
pub use text::{decode_text, java_properties, read_text};
pub use typed::{Needs, Typed};
