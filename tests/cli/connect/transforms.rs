//! The same records through Connect's own transforms, and through what `import` makes of them.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::thread;

use serde_json::{Map, Value, json};

use super::{AIVEN, Imported, import};
use crate::preview::preview;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PACKAGE: &str = "org.apache.kafka.connect";

struct Case {
    about: String,
    config: Map<String, Value>,
    records: Vec<Value>,
}

fn predicates() -> Value {
    let class = |name| format!("{PACKAGE}.transforms.predicates.{name}");
    json!({
        "predicates": "tombstone,shop,traced",
        "predicates.tombstone.type": class("RecordIsTombstone"),
        "predicates.shop.type": class("TopicNameMatches"),
        "predicates.shop.pattern": r"shop\..*|orders",
        "predicates.traced.type": class("HasHeaderKey"),
        "predicates.traced.name": "trace",
    })
}

/// Under `delete` a tombstone is sent, so that it can be told from a record that is filtered.
fn config(chain: &str, converter: &str, has_schemas: bool) -> Map<String, Value> {
    let Value::Object(mut config) = predicates() else { unreachable!() };
    let mut set = |key: &str, value: &str| _ = config.insert(key.into(), value.into());
    set("name", "sink");
    set("connector.class", AIVEN);
    set("topics", "orders");
    set("http.url", "http://duraton.invalid/events");
    set("behavior.on.null.values", "delete");
    set("key.converter", &format!("{PACKAGE}.storage.StringConverter"));
    for side in ["value"].into_iter().chain(chain.contains("$Key").then_some("key")) {
        set(&format!("{side}.converter"), &format!("{PACKAGE}.{converter}Converter"));
        set(&format!("{side}.converter.schemas.enable"), &has_schemas.to_string());
    }
    let mut aliases = Vec::new();
    for transform in chain.split(" >> ").filter(|it| !it.is_empty()) {
        aliases.push(format!("t{}", aliases.len()));
        let key = |name: &str| format!("transforms.t{}.{name}", aliases.len() - 1);
        let mut options = transform.split(" ; ");
        set(&key("type"), &format!("{PACKAGE}.transforms.{}", options.next().unwrap()));
        for (name, value) in options.map(|option| option.split_once('=').unwrap()) {
            set(&key(if matches!(name, "if" | "unless") { "predicate" } else { name }), value);
            if name == "unless" {
                set(&key("negate"), "true");
            }
        }
    }
    set("transforms", &aliases.join(","));
    config
}

fn schema_of(value: &Value) -> Value {
    let mut schema = match value {
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| {
                let mut schema = schema_of(value);
                schema["field"] = name.as_str().into();
                schema
            };
            json!({"type": "struct", "fields": Vec::from_iter(fields.iter().map(field))})
        }
        Value::Array(items) => {
            json!({"type": "array", "items": schema_of(items.first().unwrap_or(&Value::Null))})
        }
        Value::Number(number) => json!({"type": if number.is_f64() { "double" } else { "int64" }}),
        Value::Bool(_) => json!({"type": "boolean"}),
        _ => json!({"type": "string"}),
    };
    schema["optional"] = true.into();
    schema
}

/// Topics, headers and timestamps vary at different rates, and each key is an earlier value.
fn records(has_schemas: bool) -> Vec<Value> {
    let wrapped = |text: &str| match has_schemas {
        true => format!(r#"{{"schema":{},"payload":{text}}}"#, schema_of(&text.parse().unwrap())),
        false => text.to_owned(),
    };
    let mut values = vec![None; 4];
    values.extend(include_str!("values.jsonl").lines().map(|text| Some(wrapped(text))));
    let envelopes = include_str!("envelopes.jsonl").lines().filter(|_| has_schemas);
    values.extend(envelopes.map(|text| Some(text.into())));
    let record = |(at, value): (usize, &Option<String>)| {
        json!({
            "topic": (["shop.orders", "audit", "my.shop.orders"][at % 3]),
            "partition": at % 2,
            "offset": at,
            "tstype": "create",
            "ts": if at % 5 == 2 { -1 } else { 1_767_225_600_000 + 4_000_000 * at as i64 },
            "key": values[if at % 4 == 3 { 4 } else { at * 2 / 3 }],
            "headers": if at % 2 == 0 { json!({"trace": null, "other": "1"}) } else { json!({}) },
            "payload": value,
        })
    };
    values.iter().enumerate().map(record).collect()
}

fn cases() -> Vec<Case> {
    let lines = include_str!("chains.txt").lines();
    let mut cases = Vec::new();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let chain = line.strip_prefix("text").unwrap_or(line).trim();
        let converters = [
            ("json.Json", false),
            ("json.Json", true),
            ("storage.String", false),
            ("converters.ByteArray", false),
        ];
        for (converter, has_schemas) in
            converters.into_iter().take(if chain == line { 2 } else { 4 })
        {
            cases.push(Case {
                about: format!("{chain} ({converter}, schemas.enable={has_schemas})"),
                config: config(chain, converter, has_schemas),
                records: records(has_schemas),
            });
        }
    }
    cases
}

/// For each case, what became of each record.
fn by_connect(cases: &[Case]) -> Vec<Vec<Value>> {
    let given = cases.iter().map(|case| json!({"config": case.config, "records": case.records}));
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(Value::from_iter(given).to_string().as_bytes()).unwrap();
    input.rewind().unwrap();
    let mut driver = Command::new(format!("{ROOT}/scripts/kafka"));
    driver.args(["tool", "4.4.0", &format!("{ROOT}/tests/cli/connect/Driver.java")]);
    // Java's names for months and days follow the locale.
    driver.env("JDK_JAVA_OPTIONS", "-Duser.language=en -Duser.country=US");
    let output = driver.stdin(input).stdout(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn by_us(case: &Case) -> Vec<Value> {
    let imported = import(&json!({"name": "sink", "config": case.config}).to_string(), None);
    assert_eq!(imported.unresolved(), ["behavior.on.null.values"], "{}", imported.yaml);
    let file = Imported::save(&imported.resolved());
    let input = String::from_iter(case.records.iter().map(|record| format!("{record}\n")));
    let ran = preview(&["--json", "-c", file.path().to_str().unwrap()], input);
    assert_eq!(ran.code, Some(0), "{}\n{ran:#?}", imported.yaml);
    ran.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// Numbers may be spelled in another way, as `19.90` and `1e10` are.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.keys().eq(other.keys()) && one.iter().all(|(key, it)| is_same(it, &other[key]))
        }
        _ => one == other,
    }
}

#[test]
fn the_same_records_give_the_same_data_as_through_connects_own_transforms() {
    let cases = cases();
    let (theirs, ours) = thread::scope(|scope| {
        let theirs = scope.spawn(|| by_connect(&cases));
        let (first, second) = cases.split_at(cases.len() / 2);
        let first = scope.spawn(|| Vec::from_iter(first.iter().map(by_us)));
        let second = Vec::from_iter(second.iter().map(by_us));
        (theirs.join().unwrap(), [first.join().unwrap(), second].concat())
    });
    assert_eq!(theirs.len(), cases.len());

    let (mut differences, mut outcomes) = (Vec::new(), Vec::new());
    for ((case, theirs), ours) in cases.iter().zip(&theirs).zip(&ours) {
        assert_eq!([theirs.len(), ours.len()], [case.records.len(); 2], "{}", case.about);
        for ((record, theirs), ours) in case.records.iter().zip(theirs).zip(ours) {
            outcomes.push(theirs["outcome"].as_str().unwrap());
            if ours["outcome"] != theirs["outcome"]
                || ours["body"]["name"] != theirs["name"]
                || !is_same(&ours["body"]["data"], &theirs["data"])
            {
                let about = &case.about;
                differences.push(format!("{about}\n  {record}\n  Connect: {theirs}\n  we: {ours}"));
            }
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
    let count = |outcome| outcomes.iter().filter(|it| **it == outcome).count();
    let counts = ["deliver", "filtered", "poison"].map(count);
    eprintln!("{} cases; delivered, filtered and poison: {counts:?}", cases.len());
    assert!(counts.iter().all(|count| *count > 100), "{counts:?}");
}

#[test]
fn the_chains_have_every_transform_and_predicate_that_kafka_ships() {
    let fetched = Command::new(format!("{ROOT}/scripts/kafka")).args(["fetch", "4.4.0"]).output();
    let jars = String::from_utf8(fetched.unwrap().stdout).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let mut unpack = Command::new("jar");
    unpack.args([
        "xf",
        &format!("{}/connect-transforms-4.4.0.jar", jars.trim()),
        "META-INF/services",
    ]);
    assert!(unpack.current_dir(&directory).status().unwrap().success());

    let configs = cases().into_iter().flat_map(|case| case.config.into_values());
    let tested = BTreeSet::from_iter(configs.map(|value| value.as_str().unwrap().to_owned()));
    let mut shipped = 0;
    for list in directory.path().join("META-INF/services").read_dir().unwrap() {
        let classes = std::fs::read_to_string(list.unwrap().path()).unwrap();
        for class in classes.lines().filter(|line| line.starts_with(PACKAGE)) {
            assert!(tested.contains(class), "add {class} to chains.txt");
            shipped += 1;
        }
    }
    assert!(shipped > 25, "{shipped}");
}
