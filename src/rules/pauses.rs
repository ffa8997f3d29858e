//! Which partitions the operator has paused, including those that are not held yet.

use crate::record::{Partition, Selector};

/// The orders that still count, oldest first, each with whether it pauses.
#[derive(Debug, Default)]
pub struct Pauses(Vec<(Selector, bool)>);

impl Pauses {
    pub fn set(&mut self, selector: &Selector, paused: bool) {
        self.0.retain(|(older, _)| !selector.covers(older));
        self.0.push((selector.clone(), paused));
    }

    pub fn holds(&self, partition: &Partition) -> bool {
        self.0
            .iter()
            .rfind(|(selector, _)| selector.matches(partition))
            .is_some_and(|order| order.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_order_that_names_a_partition_decides() {
        let mut pauses = Pauses::default();
        for (selector, paused, expected) in [
            ("a:1", true, [false, true, false]),
            ("", true, [true, true, true]),
            ("a", false, [false, false, true]),
            ("a:0", true, [true, false, true]),
            ("", false, [false, false, false]),
        ] {
            pauses.set(&selector.parse().unwrap_or_default(), paused);
            let held = [("a", 0), ("a", 1), ("b", 0)]
                .map(|(topic, index)| pauses.holds(&Partition::new(topic, index)));
            assert_eq!(held, expected, "{selector} {paused}");
        }
        assert_eq!(pauses.0.len(), 1);
    }
}
