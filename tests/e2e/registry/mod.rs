//! Records in a schema registry's framing.

mod access;
mod apicurio;
mod fetching;
mod naming;
mod serializers;
pub mod stand_in;
mod stopping;
mod unusable;
