//! What one expression may spend on one record.

use std::cell::Cell;

use jaq_json::Error;

use super::guards::{TOO_LARGE, room};

pub struct Budget {
    steps: Cell<usize>,
    bytes: Cell<usize>,
}

impl Budget {
    pub fn new(max_record_bytes: usize) -> Self {
        let plenty = room(max_record_bytes).saturating_mul(8);
        Self { steps: plenty.into(), bytes: plenty.into() }
    }

    /// A step is about what jaq does for one item of a loop.
    pub fn steps(&self, count: usize) -> Result<(), Error> {
        spend(&self.steps, count)
    }

    /// Call it before making a value of this size.
    pub fn bytes(&self, count: usize) -> Result<(), Error> {
        spend(&self.bytes, count)
    }
}

fn spend(left: &Cell<usize>, count: usize) -> Result<(), Error> {
    left.set(left.get().checked_sub(count).ok_or_else(|| Error::str(TOO_LARGE))?);
    Ok(())
}
