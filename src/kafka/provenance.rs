//! The headers that say where a poison copy came from and why. Their names, forms and order are a
//! stored format.

use std::str::FromStr;

use crate::record::{Header, Mark, Offset, Partition, Record, RefusedParts};
use crate::verdict::{MAX_REASON_BYTES, Refusal};

/// The status is last, because it may be left out.
const NAMES: [&str; 6] = [
    "duraton.source.topic",
    "duraton.source.partition",
    "duraton.source.offset",
    "duraton.source.timestamp",
    "duraton.error",
    "duraton.status",
];

/// It follows the others, and only for a record of a replaced log.
const MARK: &str = "duraton.source.mark";

/// It comes last, and only for a split record.
const PARTS: &str = "duraton.parts";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provenance {
    pub partition: Partition,
    pub offset: Offset,
    pub mark: Option<Mark>,
    /// The original's, in epoch milliseconds, or -1 where it had none.
    pub timestamp: i64,
    pub status: Option<u16>,
    pub reason: String,
    pub parts: Option<RefusedParts>,
    /// How many headers came before this set: those that the original had.
    pub own_headers: usize,
}

/// The set that goes after a record's own headers.
pub(super) fn write(record: &Record, why: &Refusal) -> Vec<(&'static str, String)> {
    let values = [
        record.partition.topic.to_string(),
        record.partition.index.to_string(),
        record.offset.to_string(),
        record.timestamp.to_string(),
        why.reason[..why.reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned(),
    ];
    let status = why.status.map(|status| status.to_string());
    let mark = record.mark.map(|mark| (MARK, mark.to_string()));
    let parts = why.parts.as_ref().map(|parts| (PARTS, parts.to_string()));
    NAMES.into_iter().zip(values.into_iter().chain(status)).chain(mark).chain(parts).collect()
}

/// Reads the last set. A damaged one gives `None` and never an earlier set, which names another
/// record. Headers that a mirroring tool has added after it do no harm.
pub fn read(headers: &[Header]) -> Option<Provenance> {
    let own_headers = headers.iter().rposition(|header| header.name == NAMES[0].as_bytes())?;
    let set = &headers[own_headers..];
    let in_place = |(header, name): &(&Header, &str)| header.name == name.as_bytes();
    let (set, later) = set.split_at(set.iter().zip(NAMES).take_while(in_place).count());
    let (mark, later) = match later {
        [mark, later @ ..] if mark.name == MARK.as_bytes() => {
            (Some(Mark::try_from(parsed::<String>(mark)?).ok()?), later)
        }
        _ => (None, later),
    };
    let (parts, later) = match later {
        [parts, later @ ..] if parts.name == PARTS.as_bytes() => {
            (Some(RefusedParts::parse(&parsed::<String>(parts)?)?), later)
        }
        _ => (None, later),
    };
    let is_ours = |header: &Header| {
        NAMES.iter().chain([&MARK, &PARTS]).any(|it| header.name == it.as_bytes())
    };
    if later.iter().any(is_ours) {
        return None;
    }
    let [topic, index, offset, timestamp, reason, status @ ..] = set else { return None };
    let topic = parsed::<String>(topic).filter(|topic| !topic.is_empty())?;
    Some(Provenance {
        partition: Partition::new(topic, parsed(index).filter(|index| *index >= 0)?),
        offset: Offset(parsed(offset).filter(|offset| *offset >= 0)?),
        mark,
        timestamp: parsed(timestamp)?,
        status: match status.first() {
            Some(status) => Some(parsed(status)?),
            None => None,
        },
        reason: parsed(reason)?,
        parts,
        own_headers,
    })
}

fn parsed<T: FromStr>(header: &Header) -> Option<T> {
    str::from_utf8(header.value.as_ref()?).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(name: &str, value: &str) -> Header {
        Header { name: name.into(), value: Some(value.into()) }
    }

    fn set(offset: i64, status: Option<u16>) -> Vec<Header> {
        let (partition, offset) = (Partition::new("orders", 3), Offset(offset));
        let record =
            Record { partition, offset, mark: None, timestamp: -1, key: None, value: None };
        let written = write(&record, &Refusal::new(status, "no".into()));
        written.iter().map(|(name, value)| header(name, value)).collect()
    }

    #[test]
    fn the_last_set_is_read_and_borrows_nothing_from_an_earlier_one() {
        let headers = [set(1, Some(422)), set(2, None), vec![header("mirrored", "1")]].concat();
        let expected = Provenance {
            partition: Partition::new("orders", 3),
            offset: Offset(2),
            mark: None,
            timestamp: -1,
            status: None,
            reason: "no".into(),
            parts: None,
            own_headers: 6,
        };
        assert_eq!(read(&headers), Some(expected));
        assert_eq!(read(&headers[..6]).unwrap().status, Some(422));
    }

    #[test]
    fn refused_parts_are_read_as_written_and_a_damaged_list_is_never_taken_for_all() {
        let with = |text| read(&[set(1, None), vec![header(PARTS, text)]].concat());
        let text = "0,4-6,9999;split=00000000000000ff";
        let parts = with(text).unwrap().parts.unwrap();
        assert_eq!(parts.indexes, [0..1, 4..7, 9_999..10_000].into());
        assert_eq!((parts.split_hash, parts.to_string().as_str()), (255, text));
        for damaged in ["", "1", ";split=ff", "2-1;split=ff", "10000;split=ff", "1;split=x"] {
            assert_eq!(with(damaged), None, "{damaged}");
        }
    }

    #[test]
    fn a_damaged_set_is_no_set() {
        let after_a_good_one = |damaged| read(&[set(1, Some(400)), damaged].concat());
        for at in 0..NAMES.len() {
            let wrong = ["", "-1", "-1", "soon", "", "70000"][at];
            let wrong = (at != 4).then(|| wrong.into());
            for value in [None, Some(vec![0xFF]), wrong] {
                let mut damaged = set(2, Some(422));
                damaged[at].value = value;
                assert_eq!(after_a_good_one(damaged), None, "{}", NAMES[at]);
            }
        }
        for (at, name) in NAMES[..5].iter().enumerate() {
            let mut damaged = set(2, Some(422));
            damaged.remove(at);
            assert_eq!(after_a_good_one(damaged), None, "without {name}");
        }
    }
}
