//! The config file and its references: what they resolve to, and how a bad one is refused.

use std::fs;
use std::path::Path;

use duraton_kafka::config::{Resolution, Typed, resolve, settings};
use tempfile::TempDir;

use crate::process::{Ran, command, run};

const BASE: &str = "duraton:\n  group: g\n  topics: t\n";
const SECRET: &str = "Zq8Xw3Vk7";

fn directory(bytes: impl AsRef<[u8]>) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("c.yaml"), bytes).unwrap();
    fs::write(dir.path().join("secret"), format!("{SECRET}\r\n")).unwrap();
    fs::write(dir.path().join("props"), "# C:\\users\nname : caf\\u00e9 \\\n  crème\\").unwrap();
    dir
}

#[track_caller]
fn load(path: &Path, variables: &[(&str, &str)]) -> Resolution {
    let mut typed = Typed::from_environment(variables.iter().map(|(k, v)| (k.into(), v.into())));
    typed.add_flag(&settings::CONFIG, path);
    let resolution = resolve(&typed, |_, _| Ok(()));
    assert!(resolution.config.is_some(), "{:#?}", resolution.findings);
    resolution
}

/// The file must set exactly these, as `key=value`, with `DIR` for its directory.
#[track_caller]
fn check(bytes: impl AsRef<[u8]>, expected: &[&str]) {
    let dir = directory(bytes);
    let variables = [("YAML", "a: ${env:B} #"), ("DURATON_KAFKA_RETRY_MAX", "9s")];
    let effective = load(&dir.path().join("c.yaml"), &variables).effective;
    let set: Vec<_> = effective
        .iter()
        .filter(|e| e.origin.contains("c.yaml line"))
        .map(|e| format!("{}={}", e.key.trim_start_matches("duraton."), e.value))
        .map(|pair| pair.replace(dir.path().to_str().unwrap(), "DIR"))
        .filter(|pair| pair != "group=g" && pair != "topics=t")
        .collect();
    assert_eq!(set, expected);
}

fn start(bytes: impl AsRef<[u8]>) -> Ran {
    let dir = directory(bytes);
    let ran = run(command("DURATON_KAFKA_CONFIG=c.yaml").current_dir(dir.path()));
    assert!(!ran.stderr.contains(SECRET), "{ran:#?}");
    ran
}

#[test]
fn every_spelling_and_encoding_gives_the_same_settings() {
    let clean =
        format!("{BASE}  retry:\n    min: 1s # soon\nkafka:\n  consumer:\n    client.id: é\n");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let mut files: Vec<Vec<u8>> = vec![
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let texts = [
        format!("---\n{clean}---\n"),
        format!("{BASE}  retry.min: 1s\nkafka.consumer.client.id: é"),
        format!("{BASE}duraton.retry.min: 1s\nkafka: {{consumer: {{client: {{id: é}}}}}}"),
        format!(
            "x-a: &a {{group: no, retry.min: 1s}}\n{BASE}  <<: *a\nkafka.consumer.client.id: é"
        ),
        "{\n\t\"duraton\":{\"group\":\"g\",\"topics\":[\"t\"],\"retry\":{\"min\":\"1s\"}},\n\t\
         \"kafka\":{\"consumer.client.id\":\"\\u00e9\"}\n}"
            .into(),
        clean,
        windows,
    ];
    files.extend(texts.map(String::into_bytes));
    for file in files {
        check(file, &["retry.min=1s", "kafka.consumer.client.id=é"]);
    }
}

#[test]
fn values_are_read_as_written() {
    check("duraton: {group: g, topics: [no, 2024, 1.10, 0123]}", &["topics=no, 2024, 1.10, 0123"]);
    check("duraton.assign:\n  a.b: [0, 2]\n  c: []\n  d:\n  e: 1", &["assign=a.b:0,2, c, d, e:1"]);
    check("duraton.assign.a.b: [3]", &["assign=a.b:3"]);
    let cases: &[(&str, &[&str])] = &[
        ("  app: ${env:YAML}", &["app=a: ${env:B} #"]),
        ("  app: $${a}-${env:UNSET:-b:c}$", &["app=${a}-b:c$"]),
        ("  app: ${env:UNSET:-}", &[]),
        ("  app: ${file:props:name}", &["app=café crème"]),
        ("  app: >\n    a\n    b\n", &["app=a b"]),
        ("  retry.max: ${env:OVERRIDDEN}", &[]),
        ("  apiKeyFile: secret", &["apiKeyFile=DIR/secret"]),
        ("  apiKey: abc", &["apiKey=[hidden]"]),
        ("  url: https://u:p@example.com/a?k=v", &["url=https://example.com/a"]),
        ("  url: https://example.com/${file:secret}", &["url=[hidden]"]),
        ("kafka.client.id: ${file:secret}", &["kafka.client.id=[hidden]"]),
        ("kafka.debug: [cgrp, fetch]", &["kafka.debug=cgrp,fetch"]),
    ];
    for (lines, expected) in cases {
        check(format!("{BASE}{lines}"), expected);
    }
}

#[test]
fn a_value_from_a_file_reference_follows_the_file() {
    let dir = directory(format!("{BASE}kafka.sasl.password: a-${{file:secret}}"));
    let config = load(&dir.path().join("c.yaml"), &[]).config.unwrap();
    let password = &config.cluster.consumer["sasl.password"];
    assert_eq!(password.read().unwrap().expose(), format!("a-{SECRET}"));
    fs::write(dir.path().join("secret"), "").unwrap();
    assert!(password.read().unwrap_err().contains("is empty"));
    fs::write(dir.path().join("secret"), "new\n").unwrap();
    assert_eq!(password.read().unwrap().expose(), "a-new");
}

#[test]
fn a_location_starts_at_the_directory_of_the_file() {
    let dir = directory(format!("{BASE}kafka.ssl.crl.location: secret"));
    let config = load(&dir.path().join("c.yaml"), &[]).config.unwrap();
    let location = config.cluster.consumer["ssl.crl.location"].read().unwrap();
    assert_eq!(Path::new(location.expose()), dir.path().join("secret"));
}

#[test]
fn a_bad_line_is_refused_with_its_number_and_a_remedy() {
    let cases: &[(&str, &[&str])] = &[
        ("  onpoison: halt", &["line 4", "did you mean duraton.onPoison?"]),
        ("  retry.mn: 1s", &["line 4", "did you mean duraton.retry.min?"]),
        ("  retry:\n    mn: 1s", &["line 5", "did you mean duraton.retry.min?"]),
        ("  retry.min: 5", &["line 4", "5s"]),
        ("  retry.min: 1s\n  retry: {min: 2s}", &["line 5", "already set at line 4"]),
        ("duraton:\n  app: a", &["line 4", "already set at line 1"]),
        ("kafka: {linger.ms: 1, queue.buffering.max.ms: 2}", &["already set"]),
        ("kafka.client_id: x", &["line 4", "client.id"]),
        ("kafka.enable.auto.commit: true", &["line 4", "void the promise"]),
        ("app: a", &["line 4", "under duraton:"]),
        ("  kafka: {}", &["top level"]),
        ("  retry: 5s", &["takes a map"]),
        ("  app: [a]", &["takes one value"]),
        ("  app:\u{a0}a\n  from: latest", &["no-break space"]),
        ("  // a comment\n  app: a", &["with #"]),
        ("```", &["line 4", "Markdown fence"]),
        ("\tapp: a", &["tab"]),
        ("---\nkafka: {}", &["line 5", "second document"]),
        ("x-a: &a [*a]", &["line 4", "anchor"]),
        ("  app: ${env:UNSET}", &["line 4", "UNSET is unset"]),
        ("  app: ${file:absent}", &["absent can't be read"]),
        ("  app: ${file:props:absent}", &["no value for absent"]),
        ("  apiKey: a${SECRET}", &["line 4", "$${"]),
        ("  apiKey: !SECRET", &["line 4", "quote"]),
        ("  apiKey: *SECRET", &["line 4", "quote"]),
        ("  apiKey: @SECRET", &["line 4", "quote"]),
        ("kafka: {sasl.password: a,SECRET}", &["line 4", "comma"]),
        ("kafka: {sasl.password:SECRET}", &["line 4", "space"]),
        ("kafka.linger.ms: ${file:secret}", &["line 4", "hidden"]),
        ("kafka.debug: cgrp,${file:secret}", &["line 4", "hidden"]),
        ("  apiKey: é${file:secret}", &["line 4", "hidden"]),
    ];
    for (lines, words) in cases {
        start(format!("{BASE}{}\n", lines.replace("SECRET", SECRET))).refused(words);
    }
}

#[test]
fn a_file_that_cannot_be_used_is_refused_alone() {
    let level = |n: usize| format!("x-{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    let multiplying = format!("x-0: &a0 a\n{}", (0..20).map(level).collect::<String>());
    start(multiplying).refused(&["aliases expand"]);
    start("- ".repeat(10_000)).refused(&["nested over 32"]);
    start(b"d\0u\0r\0").refused(&["line 1", "save it as UTF-8"]);
    start(b"duraton:\n  app: caf\xe9\n").refused(&["line 2", "UTF-8"]);
    start("bootstrap.servers=a\n").refused(&["-F"]);
    run(&mut command("-c absent.yaml")).refused(&["absent.yaml can't be read"]);
    assert!(start("# nothing\n").stderr.contains("c.yaml holds no settings"));
}

#[test]
fn one_run_reports_every_problem_of_a_file() {
    let ran = start(format!("{BASE}  ap: a\n  from: x\n  app: ${{env:UNSET}}\n  group: h\n"));
    for line in 4..=7 {
        assert!(ran.stderr.contains(&format!("c.yaml line {line}")), "{ran:#?}");
    }
}

#[test]
fn the_example_loads_and_names_every_key() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/example.yaml");
    assert_eq!(load(&path, &[]).findings.warnings, [""; 0]);
    let text = fs::read_to_string(path).unwrap();
    for key in settings::ALL.iter().filter_map(|setting| setting.key) {
        let names =
            |line: &str| line.trim_start_matches([' ', '#']).starts_with(&format!("{key}:"));
        assert!(text.lines().any(names), "add {key} to docs/example.yaml");
    }
}

#[test]
fn a_list_that_replaces_the_files_draws_a_warning_unless_nothing_is_lost() {
    let dir = directory(format!(
        "{BASE}  filters: [.key]\n  transforms: [.value]\n  httpHeaders: {{X-A: {SECRET}}}\n  \
         retry.statuses: [409]\n"
    ));
    for (flags, replaced) in [
        ("--filter .value", Some(("duraton.filters", 4))),
        ("DURATON_KAFKA_TRANSFORM=.key", Some(("duraton.transforms", 5))),
        ("--http-header X-B:b", Some(("duraton.httpHeaders", 6))),
        ("--retry-statuses 422", Some(("duraton.retry.statuses", 7))),
        ("--retry-statuses 422,409 --filter .key --filter .value -t other", None),
    ] {
        let line = format!("{flags} check --offline -c c.yaml");
        let ran = run(command(&line).current_dir(dir.path()));
        let warning = ran.stdout.lines().find(|line| line.contains("replaces the whole list"));
        assert!(ran.code == Some(0) && warning.is_some() == replaced.is_some(), "{ran:#?}");
        if let Some((warning, (key, line))) = warning.zip(replaced) {
            assert!(warning.contains(key) && warning.contains(&format!("c.yaml line {line}")));
        }
        assert!(!format!("{ran:?}").contains(SECRET));
    }
}

#[test]
fn another_tools_placeholder_is_refused_with_ours() {
    start(format!("{BASE}  eventName: ${{value.type}}\n")).refused(&[r"\(.value.NAME)"]);
}
