//! `--split`: an expression that makes several events of one record.

use std::sync::Arc;

use ring::digest::SHA256;

use super::jq::Expression;

#[derive(Clone, Debug)]
pub struct Split {
    pub(super) expression: Arc<Expression>,
    hash: u64,
}

impl Split {
    pub fn compile(text: &str) -> Result<Self, String> {
        let expression = Arc::new(Expression::compile("the split", text)?);
        Ok(Self { hash: u64::from_be_bytes(digest(text.trim())), expression })
    }

    /// The first eight bytes of the SHA-256 of its text, without the white space around that.
    /// Poison copies store it.
    pub fn hash(&self) -> u64 {
        self.hash
    }
}

impl PartialEq for Split {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Split {}

/// What a split makes of a record, in order. The parts that a transform drops are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parts {
    pub split: Split,
    pub parts: Vec<Part>,
}

impl Parts {
    /// The first part that can't be an event, and why.
    pub fn first_failure(&self) -> Option<(u32, &String)> {
        self.parts.iter().find_map(|part| Some((part.index, part.body.as_ref().err()?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// Its place among the split's outputs, from 0.
    pub index: u32,
    /// The request's body, or why the part can't be an event.
    pub body: Result<Vec<u8>, String>,
}

/// The start of a text's SHA-256.
pub(super) fn digest<const BYTES: usize>(text: &str) -> [u8; BYTES] {
    let whole = ring::digest::digest(&SHA256, text.as_bytes());
    std::array::from_fn(|at| whole.as_ref()[at])
}
