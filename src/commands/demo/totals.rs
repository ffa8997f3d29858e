//! The demo's closing count, from the broker's offsets and the stand-in's requests.

use std::collections::BTreeSet;

use super::TOPIC;
use super::stand_in::{ACCEPTED, DOWN, Exchange};
use crate::kafka::mock::Stored;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Totals {
    produced: usize,
    accepted: usize,
    retried: usize,
    copies: usize,
    committed: usize,
    lost: usize,
}

impl Totals {
    pub(super) fn count(
        source: &[Stored],
        heard: &[Exchange],
        copies: &[Stored],
        committed: usize,
    ) -> Self {
        let answered = |status| heard.iter().filter(move |exchange| exchange.status == status);
        let arrived = |offset: usize, record: &Stored| {
            let value = serde_json::from_slice::<serde_json::Value>(&record.value).ok();
            let id = format!("{TOPIC}:0:{offset}");
            answered(ACCEPTED).any(|event| event.id == id && Some(&event.data) == value.as_ref())
        };
        let copied = |record: &Stored| {
            copies.iter().any(|copy| {
                (&copy.key, &copy.value) == (&record.key, &record.value)
                    && copy.headers.starts_with(&record.headers)
            })
        };
        Self {
            produced: source.len(),
            // As Duraton would, this counts an id once however often it came.
            accepted: answered(ACCEPTED).map(|event| &event.id).collect::<BTreeSet<_>>().len(),
            retried: answered(DOWN).count(),
            copies: copies.len(),
            committed,
            lost: (source.iter().enumerate())
                .filter(|(offset, record)| !arrived(*offset, record) && !copied(record))
                .count(),
        }
    }

    pub(super) fn add_up(&self) -> bool {
        self.lost == 0
            && self.accepted + self.copies == self.produced
            && self.committed == self.produced
    }

    /// A label, its count, and where the count comes from.
    pub(super) fn rows(&self) -> [(&'static str, usize, &'static str); 6] {
        [
            ("produced", self.produced, "records read back from the source topic"),
            ("accepted", self.accepted, "events that the stand-in answered with 202"),
            ("retried", self.retried, "requests that met the outage"),
            ("poison copies", self.copies, "records read back from the poison topic"),
            ("committed", self.committed, "the group's offset, from the broker"),
            ("lost", self.lost, "records neither accepted nor copied"),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_record_that_went_nowhere_or_is_not_committed_spoils_the_count() {
        let record = |value: &str| Stored { key: vec![], value: value.into(), headers: vec![] };
        let heard = [Exchange {
            at: Instant::now(),
            id: format!("{TOPIC}:0:0"),
            data: 1.into(),
            request: String::new(),
            status: ACCEPTED,
        }];
        let count = |copy, committed| {
            let totals =
                Totals::count(&[record("1"), record("2")], &heard, &[record(copy)], committed);
            (totals.lost, totals.add_up())
        };
        assert_eq!(count("2", 2), (0, true));
        assert_eq!(count("2", 1), (0, false));
        assert_eq!(count("1", 2), (1, false));
    }
}
