//! The records. Each carries its number, from which its partition, offset and key follow.

use std::io::Write;
use std::sync::LazyLock;

use rand::distr::Alphanumeric;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::orders;

const NUMBER: &[u8] = br#""n":"#;
/// In a compressed topic, all but so many bytes of a record are one letter.
const VARIED_BYTES: usize = 174;
const USUAL_BATCH: usize = 16 * 1024;

static NOISE: LazyLock<Vec<u8>> =
    LazyLock::new(|| SmallRng::seed_from_u64(1).sample_iter(Alphanumeric).take(2 << 20).collect());

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Topic {
    pub partitions: usize,
    /// The records are dealt in turn to this many partitions, and the rest stay empty.
    pub busy: usize,
    pub records: usize,
    pub bytes: usize,
    pub zstd: bool,
    /// The most bytes in a batch, before compression.
    pub batch: usize,
    pub form: Form,
    /// Each partition is a topic of its own.
    pub is_spread: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum Form {
    /// A number and one long string.
    Filler,
    Order,
    /// The same topic as `Order`, which the program must mask.
    MaskedOrder,
    AvroOrder,
    /// Many small objects, each with a password that the program must mask.
    Users,
    /// A change event as Debezium writes it, with its schema.
    Debezium,
}

impl Topic {
    pub fn new(partitions: usize, records: usize) -> Self {
        let (bytes, zstd, batch, form) = (1024, false, USUAL_BATCH, Form::Filler);
        Self { partitions, busy: partitions, records, bytes, zstd, batch, form, is_spread: false }
    }

    /// Spells out the contents, so that a topic left by an earlier run can be trusted.
    pub fn name(&self) -> String {
        let Self { partitions, busy, records, bytes, zstd, batch, form, is_spread } = self;
        let form = match form {
            Form::Filler => "",
            Form::Order | Form::MaskedOrder => "-orders",
            Form::AvroOrder => "-avro",
            Form::Users => "-users",
            Form::Debezium => "-debezium",
        };
        let batch = if *batch == USUAL_BATCH { String::new() } else { format!("-batch{batch}") };
        format!(
            "bench-{busy}{}{partitions}-{records}x{bytes}{form}{batch}{}",
            if *is_spread { "in" } else { "of" },
            if *zstd { "-zstd" } else { "" }
        )
    }

    /// The topic and the partition that hold record `number`.
    pub fn place(&self, name: &str, number: usize) -> (String, usize) {
        let partition = number % self.busy;
        if self.is_spread { (format!("{name}.{partition}"), 0) } else { (name.into(), partition) }
    }

    /// The keys are used in turn, and each belongs to one partition.
    pub fn keys(&self) -> usize {
        1000_usize.next_multiple_of(self.busy)
    }

    /// Appends the value of record `number`.
    pub fn value(&self, number: usize, out: &mut Vec<u8>) {
        match self.form {
            Form::Filler => self.filler(number, out),
            Form::Order | Form::MaskedOrder => orders::json(number, self.note(number), false, out),
            Form::AvroOrder => orders::avro(number, self.note(number), out),
            Form::Users => self.users(number, "1234", out),
            Form::Debezium => self.change(number, out),
        }
    }

    fn users(&self, number: usize, password: &str, out: &mut Vec<u8>) {
        let user = format!(r#"{{"id":1000,"name":"ada","password":"{password}"}}"#);
        let users = vec![user.as_str(); self.bytes / (user.len() + 1)].join(",");
        write!(out, r#"{{"n":{number},"users":[{users}]}}"#).unwrap();
    }

    /// The schema has as many columns as make the record `bytes` long.
    fn change(&self, number: usize, out: &mut Vec<u8>) {
        let end = out.len() + self.bytes;
        let token = str::from_utf8(self.noise(number, 24)).unwrap();
        write!(out, r#"{{"payload":{{"after":{{"n":{number},"token":"{token}"}},"op":"c"}}"#)
            .unwrap();
        write!(out, r#","schema":{{"type":"struct","fields":["#).unwrap();
        for column in 0.. {
            write!(out, r#"{{"type":"string","optional":true,"field":"column_{column}"}}"#)
                .unwrap();
            if out.len() >= end {
                break;
            }
            out.push(b',');
        }
        out.extend_from_slice(b"]}}");
    }

    fn note(&self, number: usize) -> &str {
        str::from_utf8(self.noise(number, orders::NOTE_BYTES)).unwrap()
    }

    fn noise(&self, number: usize, length: usize) -> &[u8] {
        // The step keeps the records of one batch from sharing any noise.
        let start = number / self.busy * 1031 % (NOISE.len() - length);
        &NOISE[start..start + length]
    }

    fn filler(&self, number: usize, out: &mut Vec<u8>) {
        let filler_end = out.len() + self.bytes - 2;
        write!(out, r#"{{"n":{number},"filler":""#).unwrap();
        if self.zstd {
            out.resize(out.len() + self.bytes - VARIED_BYTES, b'a');
        }
        out.extend_from_slice(self.noise(number, filler_end - out.len()));
        out.extend_from_slice(br#""}"#);
    }

    /// Appends the request body that every program must make of record `number`.
    pub fn event(&self, name: &str, number: usize, out: &mut Vec<u8>) {
        let (name, partition) = self.place(name, number);
        write!(out, r#"{{"name":"{name}","data":"#).unwrap();
        match self.form {
            Form::Filler => self.filler(number, out),
            Form::Users => self.users(number, "****", out),
            Form::Debezium => self.change(number, out),
            form => orders::json(number, self.note(number), form == Form::MaskedOrder, out),
        }
        let offset = number / self.busy;
        write!(out, r#","dedupeId":"{name}:{partition}:{offset}"}}"#).unwrap();
    }
}

pub fn number_in(body: &[u8]) -> Option<usize> {
    let start = body.windows(NUMBER.len()).position(|window| window == NUMBER)? + NUMBER.len();
    let digits = body[start..].split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}
