//! The config file: our layer over the YAML parser's events, and the encodings.

use duraton_kafka::config::settings::CONFIG;
use duraton_kafka::config::{Resolution, decode_text};
use saphyr_parser::{Event, Parser};

use super::setup::{SECRET, Sandbox, expect_no_secret, may_leave};
use crate::target::{Parsed, Target};

const CORPUS: [&str; 6] = [
    "duraton:\n  group: g # é\n  topics: [a, b]\n  apiKey: Zq8Xw3Vk7\n  retry: {min: 1s, max: 2m}\n",
    "x-base: &base\n  app: shop\n  from: latest\nduraton:\n  <<: *base\n  assign: {a: [0, 1], b: []}\n",
    r#"{"duraton": {"app": "caf\u00e9", "url": "https://d.test/x", "apiKey": "Zq8Xw3Vk7"}}"#,
    "kafka:\n  security.protocol: sasl_ssl\n  sasl:\n    mechanism: PLAIN\n    username: ann\n    \
     password: 'Zq8Xw3Vk7'\n  consumer:\n    session.timeout.ms: 45000\n",
    "---\nduraton.app: |\n  shop\nduraton.tags:\n  - a=b\n  - c: d\nduraton.apiKeyFile: word\n...\n",
    "duraton:\n  app: ${env:A}\n  group: ${file:pairs:k}\n  httpHeaders: {X-Key: Zq8Xw3Vk7}\n",
];
const WORDS: [&str; 24] = [
    ": ", "- ", "? ", "\n  ", "[", "]", "{", "}", ",", "&a ", "*a", "*base", "<<", "!!str ", "!x ",
    "|", ">-", "#", "---\n", "~", "null", "kafka", "duraton", "${",
];
const SECRET_KEYS: [&str; 3] =
    ["duraton.apiKey", "kafka.sasl.password", "duraton.httpHeaders.X-Key"];

/// Each scalar, with the keys above it. A key itself has no path. `None` if it is not YAML.
fn scalars(text: &str) -> Option<Vec<(Option<String>, String)>> {
    // For each open map, the key that awaits its value. A list has the key `[]` throughout.
    let (mut open, mut found) = (Vec::<Option<String>>::new(), Vec::new());
    for event in Parser::new_from_str(text) {
        let mut key = "?".to_owned();
        match event.ok()?.0 {
            Event::MappingStart(..) => open.push(None),
            Event::SequenceStart(..) => open.push(Some("[]".into())),
            event @ (Event::MappingEnd
            | Event::SequenceEnd
            | Event::Scalar(..)
            | Event::Alias(_)) => {
                match event {
                    Event::Scalar(text, ..) => {
                        let path = open.iter().cloned().collect::<Option<Vec<_>>>();
                        found.push((path.map(|path| path.join(".")), text.to_string()));
                        key = text.into();
                    }
                    Event::Alias(_) => {}
                    _ => _ = open.pop(),
                }
                match open.last_mut() {
                    Some(Some(list)) if list == "[]" => {}
                    Some(last) => *last = last.is_none().then_some(key),
                    None => {}
                }
            }
            _ => {}
        }
    }
    Some(found)
}

fn saved_otherwise(text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match text.len() % 4 {
        0 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        1 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        2 => marked.into(),
        _ => text.replace('\n', "\r\n").into(),
    }
}

fn told(resolution: &Resolution) -> String {
    format!("{:?} {:?}", resolution.findings, resolution.effective)
}

#[test]
fn settings() {
    let sandbox = Sandbox::new();
    Target::new(200, CORPUS).words(WORDS).run(|input| {
        let text = decode_text(input).ok();
        let scalars = text.as_deref().and_then(scalars);
        if may_leave(&format!("{scalars:?}")) {
            return Parsed::NotTried;
        }
        let resolution = sandbox.resolve_file(&CONFIG, input);
        let (Some(text), Some(scalars)) = (text, scalars) else {
            expect_no_secret(&resolution);
            assert_eq!(resolution.findings.refusals.len(), 1, "it is not YAML");
            return Parsed::Refused;
        };
        let is_hidden = |(path, value): &(Option<String>, String)| {
            let is_secret = path.as_deref().is_some_and(|path| SECRET_KEYS.contains(&path));
            !value.contains(SECRET) || is_secret && !value.contains("${") && !text.contains('*')
        };
        if scalars.iter().all(is_hidden) {
            expect_no_secret(&resolution);
        }
        assert_eq!(
            told(&sandbox.resolve_file(&CONFIG, &saved_otherwise(&text))),
            told(&resolution)
        );

        let Some(config) = resolution.config else { return Parsed::Refused };
        let app = scalars.iter().find(|(path, _)| path.as_deref() == Some("duraton.app"));
        if let Some((_, app)) = app.filter(|(_, app)| app.contains("shop") && !app.contains("${")) {
            assert_eq!(config.routes[0].shape.app.as_deref(), Some(app.trim_end_matches('\n')));
        }
        Parsed::Accepted
    });
}

#[test]
fn encodings() {
    let texts = ["a: é\n", "#😀\r\nb\rc\n\n", "key=value", "x\u{fffd}y"];
    let wide =
        |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let corpus = texts.into_iter().flat_map(|text| {
        [
            text.into(),
            saved_otherwise(text),
            wide(text, u16::to_le_bytes),
            wide(text, u16::to_be_bytes),
        ]
    });
    let words: [&[u8]; 5] = [b"\xff\xfe", b"\xfe\xff", b"\0\xd8", b"\xdc\0", b"\r"];
    Target::new(5000, corpus).words(words).run(|input| {
        let narrowed = |bytes: &[u8], order: fn([u8; 2]) -> u16| {
            let (pairs, []) = bytes.as_chunks() else { return None };
            String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(order))).ok()
        };
        let expected = match input {
            [0xff, 0xfe, ..] => narrowed(input, u16::from_le_bytes),
            [0xfe, 0xff, ..] => narrowed(input, u16::from_be_bytes),
            _ => String::from_utf8(input.into()).ok(),
        };
        let expected = expected.filter(|text| !text.contains('\0')).map(|text| {
            text.strip_prefix('\u{feff}').unwrap_or(&text).replace("\r\n", "\n").replace('\r', "\n")
        });
        assert_eq!(decode_text(input).ok(), expected);
        Parsed::of(expected.is_some())
    });
}
