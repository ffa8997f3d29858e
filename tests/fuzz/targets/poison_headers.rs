//! The headers of a poison copy, as `replay` and `explain` read them.

use duraton_kafka::kafka::provenance;
use duraton_kafka::record::Header;

use crate::target::{Parsed, Target};

fn set(offset: i64, status: &str) -> String {
    format!(
        "duraton.source.topic=orders\nduraton.source.partition=3\nduraton.source.offset={offset}\n\
         duraton.source.timestamp=-1\nduraton.error=HTTP 422: é{status}"
    )
}

fn dead_letter(offset: i64) -> String {
    let set = format!(
        "topic=orders partition=3 offset={offset} connector.name=http task.id=0 stage=TASK_PUT \
         class.name=a.Task exception.class.name=a.Failure exception.message exception.stacktrace=é"
    );
    Vec::from_iter(set.split(' ').map(|header| format!("__connect.errors.{header}"))).join("\n")
}

/// The input has a header a line, as `NAME=VALUE`, or as `NAME` alone where the value is null.
#[test]
fn sets() {
    let (with, without) = (set(41, "\nduraton.status=422"), set(7, ""));
    let marked = format!("{with}\nduraton.source.mark=0123abcd");
    let (first, second) = (dead_letter(5), dead_letter(6));
    let corpus = [
        marked,
        format!("own=1\nnull\n{with}"),
        format!("{with}\n{without}\nmirror=a"),
        format!("{with}\n{first}\n{second}\nmirror=a"),
        format!("{first}\n{without}"),
        without,
        first,
    ];
    let words = [
        "\nduraton.status=400",
        "\nduraton.source.topic=other",
        "\nduraton.source.mark=ffffffff",
        "\n__connect.errors.topic=other",
        "\n__connect.errors.offset=9",
        "=",
        "status",
        "offset",
    ];
    Target::new(6000, corpus).words(words).run(|input| {
        let header = |line: &[u8]| {
            let mut parts = line.splitn(2, |byte| *byte == b'=').map(Vec::from);
            Header { name: parts.next().unwrap(), value: parts.next() }
        };
        let headers = Vec::from_iter(input.split(|byte| *byte == b'\n').map(header));
        let Some(read) = provenance::read(&headers, 77) else { return Parsed::Refused };

        // All of it comes from the last set, where each name stands once.
        let only = |name: &str| {
            let name = match read.sink {
                Some(_) => format!("__connect.errors.{}", name.trim_start_matches("source.")),
                None => format!("duraton.{name}"),
            };
            let name = name.into_bytes();
            let mut all = headers[read.own_headers..].iter().filter(|header| header.name == name);
            let first = all.next().map(|header| header.value.clone().unwrap());
            assert!(all.next().is_none());
            first.map(|value| String::from_utf8(value).unwrap())
        };
        let number = |name| only(name).map(|text| text.parse::<i64>().unwrap());
        assert_eq!(only("source.topic").as_deref(), Some(&*read.partition.topic));
        assert_eq!(number("source.partition"), Some(read.partition.index.into()));
        assert_eq!(number("source.offset"), Some(read.offset.0));
        if read.sink.is_some() {
            assert_eq!(only("connector.name"), read.sink);
            assert_eq!((read.timestamp, read.status, read.mark), (77, None, None));
        } else {
            assert_eq!(number("source.timestamp"), Some(read.timestamp));
            assert_eq!(number("status"), read.status.map(i64::from));
            assert_eq!(only("source.mark"), read.mark.map(String::from));
            assert_eq!(only("error").as_ref(), Some(&read.reason));
        }
        assert!(read.partition.index >= 0 && read.offset.0 >= 0);
        // The original's own headers change nothing.
        let alone = provenance::read(&headers[read.own_headers..], 77);
        assert_eq!(alone, Some(provenance::Provenance { own_headers: 0, ..read }));
        Parsed::Accepted
    });
}
