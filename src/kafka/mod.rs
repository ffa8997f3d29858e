//! Every use of rdkafka.

pub mod properties;
