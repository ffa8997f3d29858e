//! The settings: each defined once, then loaded and validated into a [`Config`].

mod resolved;
mod secret;

pub use resolved::*;
pub use secret::Secret;
