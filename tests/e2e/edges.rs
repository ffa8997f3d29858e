//! Each documented limit, at its edge and one past it, with a cap on the connector's memory.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::registry::stand_in::{Registry, framed};
use crate::support::{Answer, Duraton, Launch, PATIENCE, Record, Request, Scene};
use crate::values::Outcome::{self, Data, Poison};
use crate::values::{check, string_of, unchanged};

const MIB: usize = 1 << 20;
const LARGEST: usize = 16 * MIB;

/// A connector starts with about 90 MiB, most of it stacks. The rest is room for ten copies of the
/// largest record, of which these tests take four or five.
pub const MEMORY: u64 = 256 << 20;

fn too_large(record: Record) -> (Record, Outcome<'static>) {
    (record, Poison("--max-record-bytes"))
}

fn too_deep(record: Record) -> (Record, Outcome<'static>) {
    (record, Poison("128 levels"))
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

fn varint(number: usize) -> Vec<u8> {
    match number {
        ..0x80 => vec![number as u8],
        _ => [vec![number as u8 | 0x80], varint(number >> 7)].concat(),
    }
}

fn in_frame(id: u32, parts: &[&[u8]]) -> Record {
    Record::new([&[0][..], &id.to_be_bytes(), &parts.concat()].concat())
}

fn add_protobuf(registry: &Registry, text: &str) -> u32 {
    registry.add_document("proto", json!({"schemaType": "PROTOBUF", "schema": text}))
}

fn decoding(url: &str) -> [&str; 6] {
    ["--value-format", "registry", "--schema-registry", url, "--stall-warning", "200ms"]
}

#[test]
fn a_value_has_up_to_16_mib_and_a_larger_one_is_still_copied() {
    check(&[], &[too_large(Record::new(string_of(LARGEST + 1))), unchanged(&string_of(LARGEST))]);
}

#[test]
fn a_transforms_result_has_up_to_16_mib() {
    let length = |bytes: usize| Record::new((bytes - 2).to_string());
    check(
        &["--transform", r#""x" * .value"#],
        &[
            too_large(length(LARGEST + 1)),
            too_large(length(500 * MIB)),
            (length(LARGEST), Data(&string_of(LARGEST))),
        ],
    );
}

/// The record is the second of the test above, so there it is the limit that keeps to the cap.
#[cfg(target_os = "linux")]
#[test]
fn with_the_limit_lifted_the_cap_on_memory_bites() {
    let scene = Scene::with([(500 * MIB - 2).to_string()]);
    let lifted = ["--transform", r#""x" * .value"#, "--max-record-bytes", "1GiB"];
    let mut connector = scene.connector().args(lifted).most_memory(MEMORY).start();
    assert_eq!(connector.wait_exit(PATIENCE).code(), Some(1));
    connector.wait_log(&["memory allocation", "failed"]);
    connector.wait_log(&["out of memory", "ulimit -d", "--buffer-memory"]);
    assert_eq!((scene.duraton.count(), scene.committed().unwrap_or(0)), (0, 0));
}

#[test]
fn a_decoded_value_has_up_to_16_mib() {
    // A long name makes much JSON of a small record, and a string makes up the rest.
    let name = "N".repeat(509);
    let (count, item) = (LARGEST / 512 - 1, format!("\"{name}\""));
    let start = format!(r#"{{"a":[{}],"s":""#, vec![item; count].join(","));
    let rest = LARGEST - start.len() - 2;
    let json = format!("{start}{}\"}}", "x".repeat(rest));

    let registry = Registry::start();
    let symbols = json!({"type": "enum", "name": "E", "symbols": [name]});
    let fields = json!([{"name": "a", "type": {"type": "array", "items": symbols}},
        {"name": "s", "type": "string"}]);
    let avro = registry.add("avro", json!({"type": "record", "name": "R", "fields": fields}), &[]);
    let protobuf = format!(
        "syntax = 'proto3'; message M {{ repeated E a = 1; string s = 2; }} enum E {{ {name} = 0; }}"
    );
    let protobuf = add_protobuf(&registry, &protobuf);
    let items = vec![0; count];
    let in_avro = |count, n| {
        in_frame(avro, &[&varint(2 * count), &items, &[0], &varint(2 * n), &vec![b'x'; n]])
    };
    let in_protobuf = |n| {
        in_frame(protobuf, &[&[0, 10], &varint(count), &items, &[18], &varint(n), &vec![b'x'; n]])
    };
    check(
        &decoding(&registry.http.url()),
        &[
            too_large(in_avro(count, rest + 1)),
            (in_avro(count, rest), Data(&json)),
            too_large(in_protobuf(rest + 1)),
            (in_protobuf(rest), Data(&json)),
            // 500 MiB, were it decoded.
            too_large(in_frame(avro, &[&varint(2_000_000), &vec![0; 1_000_002]])),
        ],
    );
}

#[test]
fn a_value_that_no_expression_reads_has_any_depth() {
    check(&["--filter", ".offset >= 0"], &[unchanged(&nested(200_000))]);
}

#[test]
fn what_an_expression_reads_or_makes_has_up_to_128_levels() {
    let transform = ".key // .value | if isstring then fromjson elif isobject then [.a] end";
    let deepest = nested(128);
    let ways: [fn(usize) -> Record; 4] = [
        |levels| Record::new(nested(levels)),
        |levels| Record::new("0").key(nested(levels)),
        |levels| Record::new(format!("\"{}\"", nested(levels))),
        |levels| Record::new(format!(r#"{{"a":{}}}"#, nested(levels - 1))),
    ];
    let cases =
        ways.map(|way| [too_deep(way(129)), too_deep(way(200_000)), (way(128), Data(&deepest))]);
    check(&["--key-format", "json", "--transform", transform], cases.as_flattened());
    check(
        &["--transform", "[.value]"],
        &[too_deep(Record::new(nested(128))), (Record::new(nested(127)), Data(&deepest))],
    );
}

#[test]
fn a_decoded_value_has_up_to_128_levels() {
    let registry = Registry::start();
    let fields = json!([{"name": "m", "type": ["null", "R"]}]);
    let avro = registry.add("avro", json!({"type": "record", "name": "R", "fields": fields}), &[]);
    let protobuf = add_protobuf(&registry, "message M { optional M m = 1; }");
    let in_avro = |levels: usize| in_frame(avro, &[&vec![2; levels - 1], &[0]]);
    let in_protobuf = |levels| {
        let wrap = |inner: Vec<u8>, _| [vec![10], varint(inner.len()), inner].concat();
        in_frame(protobuf, &[&[0], &(1..levels).fold(vec![], wrap)])
    };
    let around =
        |levels, core| format!("{}{core}{}", r#"{"m":"#.repeat(levels), "}".repeat(levels));
    check(
        &decoding(&registry.http.url()),
        &[
            too_deep(in_avro(129)),
            too_deep(in_avro(200_000)),
            (in_avro(128), Data(&around(128, "null"))),
            too_deep(in_protobuf(129)),
            too_deep(in_protobuf(20_000)),
            (in_protobuf(128), Data(&around(127, "{}"))),
        ],
    );
}

#[test]
fn a_schema_with_its_references_has_up_to_4_mib() {
    let registry = Registry::start();
    let padded = |text: &str, bytes: usize| text.to_owned() + &" ".repeat(bytes - text.len());
    let part = padded(r#"{"type":"fixed","name":"F","size":1}"#, 2 * MIB);
    registry.add_document("p", json!({"schema": part}));
    // The reference's name and subject count too.
    let whole = |bytes: usize| {
        let references = json!([{"name": "F", "subject": "p", "version": 1}]);
        let schema = padded("\"F\"", bytes - 2 * MIB - 2);
        framed(registry.add_document("whole", json!({"schema": schema, "references": references})))
    };
    check(
        &decoding(&registry.http.url()),
        &[
            (whole(4 * MIB + 1), Poison("4 MiB")),
            // Its answer is not even read to the end.
            (whole(19 * MIB), Poison("4 MiB")),
            (whole(4 * MIB), Data(r#""Kg==""#)),
        ],
    );
}

#[test]
fn the_first_64_kib_of_an_answer_are_read() {
    // A 200 is retried if it is seen to be a page.
    let page = |bytes: usize| Answer::status(200).body("<".repeat(bytes - 4) + "html");
    let scene = Scene::with(["0", "1"]);
    scene.duraton.answer_first(move |request| page((64 << 10) + request.offset() as usize));
    scene.connector().most_memory(MEMORY).run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 0, 1]);
}

#[test]
fn the_status_of_an_endless_answer_stands() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        [503, 202, 422].map(|status| {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let mut request = Request::read_head(&mut stream, 0).unwrap();
            let length = request.content_length() as u64;
            stream.by_ref().take(length).read_to_string(&mut request.body).unwrap();
            let mut socket = stream.into_inner();
            write!(socket, "HTTP/1.1 {status} Endless\r\nTransfer-Encoding: chunked\r\n\r\n")
                .unwrap();
            let chunk = format!("1000\r\n{}\r\n", "x".repeat(0x1000));
            while socket.write_all(chunk.as_bytes()).is_ok() {}
            request.offset()
        })
    });
    let scene = Scene::with(["0", "1"]);
    let launch = scene.connector().url(&url).args(["--request-timeout", "10m"]);
    launch.most_memory(MEMORY).run_to_end().wait_log(&["offset=1", "422"]);
    assert_eq!((server.join().unwrap(), scene.committed()), ([0, 0, 1], Some(2)));
}

/// On librdkafka's mock cluster, since a broker takes long to make so many logs.
#[test]
fn assign_takes_up_to_4000_partitions() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("full", 4000, 1).unwrap();
    cluster.create_topic("more", 1, 1).unwrap();
    let (brokers, duraton) = (cluster.bootstrap_servers(), Duraton::start());
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", &brokers).create().unwrap();
    for partition in [0, 3999] {
        producer.send(BaseRecord::<(), _>::to("full").partition(partition).payload("1")).unwrap();
    }
    producer.flush(PATIENCE).unwrap();

    let full = Launch::new(&brokers, &duraton.url()).args(["--assign", "full"]);
    let mut over = full.clone().args(["--assign", "more"]).most_memory(MEMORY).start();
    over.expect_exit(2);
    over.wait_log(&["4001 partitions", "at most 4000"]);
    assert_eq!(duraton.count(), 0);

    // Each partition's thread has a stack of 2 MiB, which counts though it is hardly touched.
    full.most_memory(MEMORY + 4000 * (2 * MIB as u64 + (64 << 10))).run_to_end();
    let mut sent = Vec::from_iter(duraton.requests().iter().map(Request::partition));
    sent.sort_unstable();
    assert_eq!(sent, [0, 3999]);
}
