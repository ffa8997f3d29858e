//! The targets. Each gives a corpus, a dictionary, and an oracle that judges what the product did.

mod answers;
mod avro;
mod commit_metadata;
mod config_file;
mod flags;
mod jq;
mod json;
mod kcat;
mod listener;
mod poison_headers;
mod properties;
mod protobuf;
mod references;
mod schemas;
mod setup;
