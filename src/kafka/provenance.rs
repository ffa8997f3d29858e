//! The headers that say where a poison copy came from and why: ours, whose names, forms and order
//! are a stored format, and those that Kafka Connect puts on a dead letter.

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

const CONNECT_PREFIX: &str = "__connect.errors.";

/// Those that are read of what Connect's `DeadLetterQueueReporter` appends. It begins with the topic.
const CONNECT_NAMES: [&str; 7] = [
    "__connect.errors.topic",
    "__connect.errors.partition",
    "__connect.errors.offset",
    "__connect.errors.connector.name",
    "__connect.errors.stage",
    "__connect.errors.exception.class.name",
    "__connect.errors.exception.message",
];

/// The Connect sink that reads in this group, unless it overrides `group.id`.
pub fn sink_of(group: &str) -> Option<&str> {
    group.strip_prefix("connect-")
}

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
    /// The name of the Connect sink whose dead letter it is. `None` for a copy of ours.
    pub sink: Option<String>,
}

impl Provenance {
    fn at([topic, index, offset]: [&Header; 3], timestamp: i64, reason: String) -> Option<Self> {
        let topic = parsed::<String>(topic).filter(|topic| !topic.is_empty())?;
        let partition = Partition::new(topic, parsed(index).filter(|index| *index >= 0)?);
        let offset = Offset(parsed(offset).filter(|offset| *offset >= 0)?);
        let (mark, status, parts, own_headers, sink) = Default::default();
        Some(Self { partition, offset, mark, timestamp, status, reason, parts, own_headers, sink })
    }

    /// The sink that wrote it, if that is not the group's. Sinks can share a dead-letter topic, and
    /// what one failed at, another may have delivered.
    pub fn other_sink(&self, group: Option<&str>) -> Option<&str> {
        self.sink.as_deref().filter(|sink| group.is_some_and(|group| sink_of(group) != Some(sink)))
    }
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

/// Reads the last set, whoever wrote it. A damaged one gives `None` and never an earlier set, which
/// names another record. Headers that a mirroring tool has added after it do no harm.
pub fn read(headers: &[Header], copy_timestamp: i64) -> Option<Provenance> {
    let last = headers.iter().rfind(|header| is_ours(header) || is_connects(header))?;
    let first = if is_ours(last) { NAMES[0] } else { CONNECT_NAMES[0] };
    let own_headers = headers.iter().rposition(|header| header.name == first.as_bytes())?;
    let set = &headers[own_headers..];
    let found = if is_ours(last) { read_ours(set) } else { read_connects(set, copy_timestamp) };
    Some(Provenance { own_headers, ..found? })
}

fn is_ours(header: &Header) -> bool {
    NAMES.iter().chain([&MARK, &PARTS]).any(|name| header.name == name.as_bytes())
}

fn is_connects(header: &Header) -> bool {
    header.name.starts_with(CONNECT_PREFIX.as_bytes())
}

fn read_ours(set: &[Header]) -> Option<Provenance> {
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
    if later.iter().any(is_ours) {
        return None;
    }
    let [topic, index, offset, timestamp, reason, status @ ..] = set else { return None };
    let status = match status.first() {
        Some(status) => Some(parsed(status)?),
        None => None,
    };
    let origin = Provenance::at([topic, index, offset], parsed(timestamp)?, parsed(reason)?)?;
    Some(Provenance { mark, status, parts, ..origin })
}

/// Connect stamps a dead letter with its original's time. It writes no exception where there was
/// none, and a null for an exception's missing message.
fn read_connects(set: &[Header], timestamp: i64) -> Option<Provenance> {
    let mut found = [None; CONNECT_NAMES.len()];
    for header in set {
        if let Some(at) = CONNECT_NAMES.iter().position(|name| header.name == name.as_bytes())
            && found[at].replace(header).is_some()
        {
            return None;
        }
    }
    let [topic, index, offset, sink, cause @ ..] = found;
    let cause = cause.into_iter().filter_map(|header| header?.value.as_deref());
    let mut reason = Vec::from_iter(cause.map(String::from_utf8_lossy)).join(": ");
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    let origin = Provenance::at([topic?, index?, offset?], timestamp, reason)?;
    Some(Provenance { sink: Some(parsed(sink?)?), ..origin })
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

    fn read(headers: &[Header]) -> Option<Provenance> {
        super::read(headers, 77)
    }

    fn dead_letter(offset: i64) -> Vec<Header> {
        let values = ["orders", "3", &offset.to_string(), "http", "TASK_PUT", "a.Failure", "no"];
        let set = CONNECT_NAMES.iter().zip(values).map(|(name, value)| header(name, value));
        set.chain([header("__connect.errors.exception.stacktrace", "at a.B")]).collect()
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
            sink: None,
        };
        assert_eq!(read(&headers), Some(expected));
        assert_eq!(read(&headers[..6]).unwrap().status, Some(422));
    }

    #[test]
    fn the_last_set_is_read_whoever_wrote_it() {
        let last = |sets: [Vec<Header>; 2]| {
            let found = read(&sets.concat()).unwrap();
            (found.offset.0, found.own_headers, found.timestamp, found.sink)
        };
        assert_eq!(last([set(1, None), dead_letter(2)]), (2, 5, 77, Some("http".into())));
        assert_eq!(last([dead_letter(1), dead_letter(2)]), (2, 8, 77, Some("http".into())));
        assert_eq!(last([dead_letter(1), set(2, None)]), (2, 8, -1, None));
    }

    #[test]
    fn a_dead_letter_needs_its_coordinates_and_its_sink_and_no_cause() {
        for earlier in [set(1, None), dead_letter(1)] {
            for (at, name) in CONNECT_NAMES[..4].iter().enumerate() {
                let (mut null, mut short) = (dead_letter(2), dead_letter(2));
                null[at].value = None;
                short.remove(at);
                for damaged in [null, short] {
                    assert_eq!(read(&[earlier.clone(), damaged].concat()), None, "{name}");
                }
            }
        }
        let mut letter = dead_letter(2);
        assert_eq!(read(&letter).unwrap().reason, "TASK_PUT: a.Failure: no");
        assert_eq!(read(&letter[..5]).unwrap().reason, "TASK_PUT");
        letter[6].value = None;
        assert_eq!(read(&letter).unwrap().reason, "TASK_PUT: a.Failure");
        letter[6].value = Some(vec![0xFF; 5_000]);
        assert!(read(&letter).unwrap().reason.len() <= MAX_REASON_BYTES);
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
