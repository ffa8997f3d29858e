//! Reads Kafka topics and sends each record to Duraton as an event. `docs/architecture.md` is the map.
//!
//! The library exists for the binary and its tests. It is not a stable interface.

#![deny(unsafe_code)]

pub mod admin;
pub mod backoff;
pub mod cli;
pub mod commands;
pub mod config;
pub mod duraton;
pub mod engine;
pub mod event;
pub mod ffi;
pub mod http;
pub mod kafka;
pub mod login;
pub mod record;
pub mod registry;
pub mod runtime;
pub mod shaper;
pub mod telemetry;
mod threads;
pub mod trace;
pub mod verdict;
