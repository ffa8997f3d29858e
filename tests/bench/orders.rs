//! The records of the shaping work: an order of fourteen fields, as JSON or as Avro.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::LazyLock;
use std::thread;

use apache_avro::types::Value as Avro;
use serde_json::{Value, json};

pub const FILTER: &str = r#".value.status == "paid""#;
pub const TRANSFORM: &str = r#".value | .email = "********@*******.***""#;
pub const REGEX_MASK: &str = r#".value | .email |= gsub("\\w"; "*")"#;
pub const MASK_AT_ANY_DEPTH: &str =
    r#".value | walk(if type == "object" and has("password") then .password = "****" else . end)"#;

/// What is left of 1 KB after the other fields.
pub const NOTE_BYTES: usize = 740;

fn fields(number: usize, note: &str, masked: bool) -> [(&'static str, Value); 14] {
    [
        ("n", json!(number)),
        ("status", json!("paid")),
        ("customer", json!(number % 9_973)),
        ("email", json!(if masked { "********@*******.***" } else { "customer@example.com" })),
        ("country", json!("PT")),
        ("city", json!("Coimbra")),
        ("currency", json!("EUR")),
        ("cents", json!(number * 37 % 100_000)),
        ("quantity", json!(number % 7 + 1)),
        ("gift", json!(number.is_multiple_of(2))),
        ("express", json!(false)),
        ("sku", json!(format!("SKU-{:08}", number % 5_000))),
        ("placed", json!(1_767_225_600_000 + number)),
        ("note", json!(note)),
    ]
}

pub fn json(number: usize, note: &str, masked: bool, out: &mut Vec<u8>) {
    let members = fields(number, note, masked).map(|(name, value)| format!(r#""{name}":{value}"#));
    write!(out, "{{{}}}", members.join(",")).unwrap();
}

fn schema() -> String {
    let field = |(name, value)| match value {
        Value::Number(_) => json!({"name": name, "type": "long"}),
        Value::Bool(_) => json!({"name": name, "type": "boolean"}),
        _ => json!({"name": name, "type": "string"}),
    };
    json!({"type": "record", "name": "Order", "fields": fields(0, "", false).map(field)})
        .to_string()
}

/// In a registry's framing, with the schema id 1.
pub fn avro(number: usize, note: &str, out: &mut Vec<u8>) {
    static SCHEMA: LazyLock<apache_avro::Schema> =
        LazyLock::new(|| apache_avro::Schema::parse_str(&schema()).unwrap());
    let field = |(name, value): (&str, Value)| match value {
        Value::Bool(flag) => (name.to_owned(), Avro::Boolean(flag)),
        Value::String(text) => (name.to_owned(), Avro::String(text)),
        number => (name.to_owned(), Avro::Long(number.as_i64().unwrap())),
    };
    out.extend([0, 0, 0, 0, 1]);
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&SCHEMA).build().unwrap();
    writer.write_value(out, Avro::Record(fields(number, note, false).map(field).into())).unwrap();
}

/// A registry that gives the one schema to whatever it is asked.
pub fn registry() -> SocketAddr {
    static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, body) =
            (listener.local_addr().unwrap(), json!({"schema": schema()}).to_string());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
                let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
                _ = write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            }
        });
        address
    });
    *ADDRESS
}
