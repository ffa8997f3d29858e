//! What becomes of a record's value: formats, tombstones and a limit of the user's.

use crate::edges::MEMORY;
use crate::support::{Record, Scene, shared};
use Outcome::{Data, NoData, Poison, Skipped, Text};

#[derive(Debug)]
pub enum Outcome<'a> {
    /// The characters of `data`.
    Data(&'a str),
    /// `data` is a string with this content.
    Text(&'a str),
    NoData,
    Skipped,
    /// Never sent, and copied with a reason that holds this word.
    Poison(&'a str),
}

#[track_caller]
pub fn check(args: &[&str], cases: &[(Record, Outcome)]) {
    let roomy = [("max.message.bytes", "20000000")];
    let (scene, poison) =
        (Scene::on(shared().topic_with(1, &roomy)), shared().topic_with(1, &roomy));
    scene.topic.produce(cases.iter().map(|(record, _)| record.clone()));
    scene.connector().poison_to(&poison).args(args).most_memory(MEMORY).run_to_end();

    let (requests, copies) = (scene.duraton.requests(), poison.read(0));
    let (mut requests, mut copies) = (requests.iter().peekable(), copies.iter().peekable());
    for (offset, (record, expected)) in (0..).zip(cases) {
        let request = requests.next_if(|request| request.offset() == offset);
        let copy = copies
            .next_if(|copy| copy.header_text("duraton.source.offset") == Some(&offset.to_string()));
        let data = request.map(|request| request.raw("data"));
        let reason = copy.and_then(|copy| copy.header_text("duraton.error"));
        let right = match (expected, data, copy) {
            (Data(expected), Some(Some(data)), None) => data == *expected,
            (Text(expected), Some(Some(data)), None) => {
                serde_json::from_str::<String>(data).unwrap() == *expected
            }
            (NoData, Some(None), None) | (Skipped, None, None) => true,
            (Poison(word), None, Some(copy)) => {
                copy.value == record.value
                    && copy.header_text("duraton.status").is_none()
                    && reason.is_some_and(|reason| reason.contains(word))
            }
            _ => false,
        };
        let data = data.map(|data| data.map(|data| data.chars().take(200).collect::<String>()));
        assert!(right, "offset {offset}: sent {data:?}, copied for {reason:?}");
    }
    assert!(requests.next().is_none() && copies.next().is_none(), "something came twice");
    assert_eq!(scene.committed(), Some(cases.len() as i64));
}

pub fn unchanged(value: &str) -> (Record, Outcome<'_>) {
    (Record::new(value), Data(value))
}

pub fn string_of(bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(bytes - 2))
}

#[test]
fn numbers_keep_their_digits_through_a_filter_and_a_transform() {
    let cases = ["9007199254740993", "18446744073709551617", "1.10", "-0", "1e999"].map(unchanged);
    check(&["--filter", ".value >= 0"], &cases);
    check(&["--transform", "{n: .value}", "--transform", ".value.n"], &cases);
}

#[test]
fn a_record_that_an_expression_fails_on_is_poison_and_the_next_goes_on() {
    let transform = r#".value | if isstring then test("(?:(a)|(b))+") else .[] | 1 / . end"#;
    check(
        &["--filter", ".value != 0", "--transform", transform],
        &[
            (Record::new("0"), Skipped),
            (Record::new("[]"), Skipped),
            (Record::new("7"), Poison("transform 1 (.value | if")),
            (Record::new("[1,2]"), Poison("more than one output")),
            (Record::new("[0]"), Poison("divide by zero")),
            (Record::new(r#""ba""#), Data("true")),
            (Record::new("[4]"), Data("0.25")),
        ],
    );
}

#[test]
fn json_keeps_its_characters() {
    let values = [
        "9007199254740993",
        "18446744073709551617",
        "1.10",
        "-0",
        "1e999",
        r#"{"n":[9007199254740993,18446744073709551617,1.10,-0,1e999]}"#,
        "{\n  \"b\": 1,\r\n\t\"a\": 2\n}",
        r#"{"twice":1,"twice":2}"#,
        r#""a bare string, \u00e9 é \ud800""#,
        "null",
        "{}",
    ];
    check(&[], &values.map(unchanged));
}

#[test]
fn a_byte_order_mark_is_dropped() {
    check(&[], &[(Record::new("\u{feff}{\"a\":1}"), Data("{\"a\":1}"))]);
}

#[test]
fn a_value_that_is_not_json_is_poison_with_no_status() {
    let values: [&[u8]; 7] =
        [b"hello", b"{\"a\":", b"1 2", b"NaN", b"\"\xff\"", b"\"a\nb\"", b"1,\"name\":\"other\""];
    let mut cases: Vec<_> =
        values.iter().map(|value| (Record::new(value), Poison("JSON"))).collect();
    cases.push(unchanged("1"));
    check(&[], &cases);
}

#[test]
fn a_value_in_a_schema_registry_frame_is_poison_that_says_so() {
    let framed = Record::new(b"\0\0\0\0\x07{\"a\":1}");
    check(&[], &[(framed.clone(), Poison("registry")), (framed, Poison("--value-format"))]);
}

#[test]
fn a_tombstone_is_sent_with_no_data() {
    check(
        &[],
        &[
            (Record::tombstone().key("k"), NoData),
            (Record::new("").key(""), NoData),
            unchanged("null"),
        ],
    );
}

#[test]
fn skipped_tombstones_are_committed() {
    check(
        &["--tombstones", "skip"],
        &[(Record::new(""), Skipped), unchanged("null"), (Record::tombstone(), Skipped)],
    );
}

#[test]
fn text_is_sent_as_a_string() {
    let awkward = "\"quoted\" \\ \n\0\x1b é 😀";
    check(
        &["--value-format", "text", "--tombstones", "skip"],
        &[
            (Record::new(awkward), Text(awkward)),
            (Record::new("{}"), Text("{}")),
            (Record::new(""), Text("")),
            (Record::tombstone(), Skipped),
            (Record::new(b"\xff"), Poison("UTF-8")),
        ],
    );
}

#[test]
fn base64_carries_any_bytes() {
    check(
        &["--value-format", "base64"],
        &[
            (Record::new(b"\xfb\xff\x00\x01"), Text("+/8AAQ==")),
            (Record::new("\u{feff}"), Text("77u/")),
            (Record::new(""), Text("")),
            (Record::tombstone(), NoData),
        ],
    );
}

#[test]
fn keys_and_headers_that_are_not_text_do_not_stop_a_delivery() {
    let records = [
        Record::new("1").key(b"\xff\x00\x01"),
        Record::new("1").header("line", "a\r\nb").header(b"\xff\xfe", "v").null_header("null"),
    ];
    check(&[], &records.map(|record| (record, Data("1"))));
}

#[test]
fn a_value_past_max_record_bytes_is_poison() {
    let over = (Record::new(string_of(1025)), Poison("--max-record-bytes"));
    check(&["--max-record-bytes", "1KiB"], &[over, unchanged(&string_of(1024))]);
}
