//! Generated programs, through the binary and through real jq.
//!
//! `JQ_SEEDS=100..200` tries other seeds.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rand::prelude::*;
use serde_json::{Value, json};

use crate::preview::preview;
use crate::process::run;

const PROGRAMS_PER_SEED: usize = 30;
const RECORDS_PER_SEED: usize = 8;
const DEPTH: usize = 3;

/// What stands for the outputs of a program that fails.
const FAILS: &str = "fails";

static JQ: LazyLock<PathBuf> = LazyLock::new(|| {
    let is_right = |jq: &PathBuf| {
        Command::new(jq).arg("--version").output().is_ok_and(|it| it.stdout.starts_with(b"jq-1.8"))
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|directory| directory.join("jq")).find(is_right);
    found.expect("this needs jq 1.8 on PATH, which scripts/test sees to")
});

static GRAMMAR: LazyLock<HashMap<char, Vec<&str>>> = LazyLock::new(|| {
    let mut rules = HashMap::<_, Vec<_>>::new();
    for line in include_str!("jq_comparison.txt").lines() {
        if let [letter, b':', ..] = line.as_bytes() {
            rules.entry(char::from(*letter)).or_default().extend(line[3..].split(" ;; "));
        }
    }
    rules
});

fn expand(rule: char, depth: usize, random: &mut StdRng) -> String {
    let all = &GRAMMAR[&rule];
    let ends = all.iter().filter(|choice| depth == 0 && !choice.contains('#')).choose(random);
    let mut parts = ends.or_else(|| all.choose(random)).unwrap().split('#');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let letter = part.chars().next().unwrap();
        // A pattern has a depth of its own.
        let is_pattern = rule.is_uppercase() && "re".contains(letter);
        let inner = expand(letter, if is_pattern { 3 } else { depth.saturating_sub(1) }, random);
        text += &if letter.is_uppercase() { format!("({inner})") } else { inner };
        text += &part[1..];
    }
    text
}

const ASCII: [&str; 14] =
    ["a", "a", "b", "AB", "12", " ", ", ", "\n", "\t", "+", "\"", "'", "\\", "<&>"];
const OTHERS: [&str; 7] = ["é", "É", "ß", "山田", "９", "\u{a0}", "😀"];

fn text(others: &[&str], random: &mut StdRng) -> String {
    let pieces = [&ASCII, others].concat();
    (0..random.random_range(0..7)).map(|_| *pieces.choose(random).unwrap()).collect()
}

fn number(random: &mut StdRng) -> Value {
    let whole = random.random_range(-4..12);
    if random.random_bool(0.7) { json!(whole) } else { json!(f64::from(whole) + 0.25) }
}

fn list(random: &mut StdRng, item: impl Fn(&mut StdRng) -> Value) -> Value {
    (0..random.random_range(0..5)).map(|_| item(random)).collect()
}

fn object(depth: usize, random: &mut StdRng) -> Value {
    let count = random.random_range(0..4);
    let keys = ["a", "b", "c", "é"].choose_multiple(random, count);
    keys.map(|key| (*key, value(depth, random))).collect()
}

fn value(depth: usize, random: &mut StdRng) -> Value {
    match random.random_range(0..if depth == 0 { 4 } else { 6 }) {
        0 => Value::Null,
        1 => random.random_bool(0.5).into(),
        2 => number(random),
        3 => text(&OTHERS, random).into(),
        4 => list(random, |random| value(depth - 1, random)),
        _ => object(depth - 1, random),
    }
}

fn record(random: &mut StdRng) -> Value {
    json!({
        "n": number(random), "i": random.random_range(-3..6), "b": random.random_bool(0.5),
        "s": text(&OTHERS, random), "t": text(&OTHERS, random), "ascii": text(&[], random),
        "a": list(random, number), "l": list(random, |random| text(&OTHERS, random).into()),
        "o": object(1, random), "v": value(2, random),
    })
}

/// One program that gives a list, with the outputs of each of these.
fn together(programs: &[String]) -> String {
    let each = programs.iter().map(|program| format!("(try [null | {program}] catch \"{FAILS}\")"));
    format!(". as $r | [{}]", Vec::from_iter(each).join(", "))
}

fn lines(text: &str) -> impl Iterator<Item = Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap())
}

/// For each record, the outputs of each program.
fn theirs(programs: &[String], records: &str) -> Vec<Value> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(records.as_bytes()).unwrap();
    let ran = run(Command::new(&*JQ).args(["-c", &together(programs)]).arg(file.path()));
    assert_eq!(ran.code, Some(0), "{ran:#?}");
    lines(&ran.stdout).collect()
}

/// The same from the binary, with the reason in place of the outputs of a refused or poison one.
fn ours(programs: &[String], records: &str) -> Vec<Value> {
    let transform = format!(".value | {}", together(programs));
    let ran = preview(&["--json", "--log-payloads", "--transform", &transform], records);
    let results = Vec::from_iter(lines(&ran.stdout));
    if programs.len() > 1 && (ran.code != Some(0) || results.iter().any(|it| it["body"].is_null()))
    {
        let (first, second) = programs.split_at(programs.len() / 2);
        let halves = ours(first, records).into_iter().zip(ours(second, records));
        let join = |halves: [Value; 2]| halves.map(|it| it.as_array().unwrap().clone()).concat();
        return halves.map(|halves| join(halves.into()).into()).collect();
    }
    let outputs = |record: usize| match results.get(record) {
        Some(result) if result["outcome"] == "deliver" => result["body"]["data"].clone(),
        Some(result) => json!([result["reason"]]),
        None => json!([ran.stderr]),
    };
    (0..RECORDS_PER_SEED).map(outputs).collect()
}

/// Numbers are compared as doubles, which is all that jq has.
fn same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => ours == theirs,
    }
}

/// Returns the share of runs in which jq gave a result.
fn compare(rule: char, allowed: fn(&Value, &Value) -> bool) -> f64 {
    let seeds = std::env::var("JQ_SEEDS").unwrap_or_else(|_| "0..20".into());
    let (first, end) = seeds.split_once("..").expect("JQ_SEEDS is a range, such as 0..20");
    let (mut differences, mut runs, mut results) = (Vec::new(), 0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let random = &mut StdRng::seed_from_u64(seed);
        let programs = (0..PROGRAMS_PER_SEED).map(|n| expand(rule, 2 + n % DEPTH, random));
        let programs = Vec::from_iter(programs);
        let records = Vec::from_iter((0..RECORDS_PER_SEED).map(|_| record(random)));
        let input = String::from_iter(records.iter().map(|record| format!("{record}\n")));
        let (ours, theirs) = (ours(&programs, &input), theirs(&programs, &input));
        for (n, program) in programs.iter().enumerate() {
            runs += records.len();
            results += theirs.iter().filter(|outputs| outputs[n] != FAILS).count();
            let mut each = (0..records.len()).map(|r| (&records[r], &ours[r][n], &theirs[r][n]));
            if let Some((record, ours, theirs)) = each.find(|it| !allowed(it.1, it.2)) {
                let used = record.as_object().unwrap().iter();
                let used = used.filter(|(name, _)| program.contains(&format!("$r.{name}")));
                let record = Value::from_iter(used.map(|(name, it)| (name, it.clone())));
                differences.push(format!(
                    "seed {seed}: {program}\n  $r   {record}\n  jq   {theirs}\n  ours {ours}"
                ));
            }
        }
    }
    differences.sort_by_key(|it| it.find('\n'));
    let shortest = differences[..differences.len().min(40)].join("\n");
    assert!(differences.is_empty(), "{} differ. The shortest:\n{shortest}", differences.len());
    results as f64 / runs as f64
}

#[test]
fn a_program_gives_what_jq_gives() {
    assert!(compare('P', same) > 0.8);
}

#[test]
fn a_wrong_type_fails_as_in_jq_or_gives_null() {
    let allowed =
        |ours: &_, theirs: &_| same(ours, theirs) || (*theirs == FAILS && *ours == json!([null]));
    assert!((0.2..0.8).contains(&compare('W', allowed)));
}
