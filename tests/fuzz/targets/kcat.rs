//! What `preview --stdin` reads: values, and the lines of `kcat -J`.

use duraton_kafka::commands::PreviewInput;
use duraton_kafka::record::{Header, Offset, Partition, Record};

use super::json::WORDS;
use super::setup::config;
use crate::target::{Parsed, Target};

const LINE: &str = r#"{"topic":"t","partition":2,"offset":9,"tstype":"create","ts":5,"broker":1,"#;

/// As kcat writes a string: only what JSON forbids is escaped, whether or not the rest is UTF-8.
fn string(bytes: &[u8]) -> Vec<u8> {
    let escaped = bytes.iter().flat_map(|byte| match byte {
        ..b' ' | b'"' | b'\\' => format!("\\u{byte:04X}").into_bytes(),
        _ => vec![*byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}

#[test]
fn lines() {
    let corpus = [
        format!(r#"{LINE}"headers":["a","1","b",null],"key":"k","payload":"{{\"n\":1}}"}}"#),
        format!(r#"{LINE}"headers":{{"é":"\u00e9"}},"key":null,"payload":{{"n":1}}}}"#) + "\n7\n",
        format!(r#"{LINE}"payload":"{}"}}"#, "long text ".repeat(20)),
        format!(r#"{LINE}"payload":null,"payload_error":"bad"}}"#),
        "{\n  \"a\": [1,\n2]\n}\r\n\n{\"broken\":\n{\"b\":2}\n".into(),
    ];
    let config = config(&[]);
    let read = |input: &[u8]| PreviewInput::new(input, &config).collect::<Result<Vec<_>, _>>();
    Target::new(1200, corpus).words(WORDS).run(|input| {
        // Whatever the bytes are, they come back from a line that carries them.
        let (name, value) = input[..input.len().min(400)].split_at(input.len().min(8));
        let [name_text, value_text] = [name, value].map(string);
        let parts = [LINE.as_bytes(), b"\"headers\":[", &name_text, b",null],\"payload\":"];
        let record = Record {
            mark: None,
            partition: Partition::new("t", 2),
            offset: Offset(9),
            timestamp: 5,
            key: None,
            value: Some(value.into()),
        };
        let headers = vec![Header { name: name.into(), value: None }];
        assert_eq!(
            read(&[&parts.concat(), &value_text, &b"}"[..]].concat()),
            Ok(vec![(record, headers)])
        );

        let Ok(records) = read(input) else { return Parsed::Refused };
        let has_lines = records.iter().any(|(record, _)| &*record.partition.topic != "stdin");
        if !has_lines && !input.windows(5).any(|word| word == b"stdin") {
            // Cutting the input into values loses nothing but space.
            let solid = |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().filter(|b| *b > b' '));
            let values = records.into_iter().flat_map(|(record, _)| record.value.unwrap());
            assert_eq!(solid(&Vec::from_iter(values)), solid(input));
        }
        Parsed::of(has_lines)
    });
}
