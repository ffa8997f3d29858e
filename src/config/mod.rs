//! The settings: each defined once, gathered as [`Typed`] text, then resolved into a [`Config`].

mod catalogue;
mod certificates;
mod destination;
mod effective;
mod findings;
mod guarded;
mod live;
mod logging;
mod properties;
mod reader;
mod reference;
mod resolve;
mod resolved;
mod secret;
mod setting;
pub mod settings;
mod snapshot;
mod source;
mod text;
mod typed;
mod values;

pub use certificates::{Identity, Pair, PemFile, TlsFiles, crypto_provider};
pub use destination::header_text;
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
pub use typed::Typed;
