//! jq's regular expressions.

use jaq_core::RunPtr;
use jaq_core::native::Filter;

use super::library::Jq;
use super::syntax::{Mistake, Tree};

pub const DEFINITIONS: &str = include_str!("regex.jq");

/// The patterns that an expression spells out, compiled.
#[derive(Default)]
pub struct Patterns;

impl Patterns {
    pub fn of<'a>(_tree: &mut Tree<'a>) -> Result<Self, Mistake<'a>> {
        Ok(Self)
    }
}

pub fn natives() -> Vec<Filter<RunPtr<Jq>>> {
    Vec::new()
}
