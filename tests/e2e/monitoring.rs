//! The alert rules and the dashboard in `docs/monitoring/`, under a real Prometheus.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command};

use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Answer, ConfigFile, Gate, Launch, Operator, Scene, aged, fetch, free_port, numbers, shared,
    spawn_tied, strict, unique, wait_for, wait_until,
};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/monitoring");

struct Prometheus {
    address: String,
    child: Child,
    _home: TempDir,
}

impl Prometheus {
    fn scraping(targets: &[&str]) -> Self {
        let (home, address) = (TempDir::new().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config = json!({
            "global": {"scrape_interval": "500ms"},
            "rule_files": [format!("{DIRECTORY}/alerts.yml")],
            "scrape_configs": [{"job_name": "duraton-kafka", "static_configs": [{"targets": targets}]}],
        });
        fs::write(home.path().join("config.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.current_dir(&home).args(["--web.listen-address", &address, "--log.level=error"]);
        command.args(["--config.file=config.yml", "--storage.tsdb.path=data"]);
        Self { address, child: spawn_tied(command), _home: home }
    }

    fn api(&self, path: &str, query: &[(&str, &str)]) -> Option<Value> {
        let text = fetch(&format!("http://{}/api/v1/{path}", self.address), query)?;
        Some(serde_json::from_str::<Value>(&text).unwrap()["data"].take())
    }

    fn has_data(&self, query: &str) -> bool {
        self.api("query", &[("query", query)]).is_some_and(|data| {
            data["result"].as_array().unwrap().iter().any(|series| series["value"][1] != "NaN")
        })
    }

    /// The expression of each rule, with every threshold at 0 so that a short fault is enough.
    fn rule_queries(&self) -> Vec<String> {
        let rules = wait_for("the rules", || {
            self.api("rules", &[])?["groups"][0]["rules"].as_array().cloned()
        });
        let threshold = Regex::new(r"> \d+").unwrap();
        let lowered = |rule: &Value| {
            threshold.replace_all(rule["query"].as_str().unwrap(), "> 0").into_owned()
        };
        rules.iter().map(lowered).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The queries of the panels and of the variables, filled in as Grafana would.
fn dashboard_queries() -> Vec<String> {
    let text = fs::read_to_string(format!("{DIRECTORY}/dashboard.json")).unwrap();
    let text = text
        .replace("$job", ".+")
        .replace("$route", ".+")
        .replace("$topic", ".+")
        .replace("$__rate_interval", "1m");
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter();
    let choices = variables.filter(|variable| variable["type"] == "query").map(|variable| {
        let call = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
        format!("{series} unless on ({label}) vector(1)")
    });
    targets.map(|target| target["expr"].as_str().unwrap().into()).chain(choices).collect()
}

#[test]
fn every_alert_is_documented_and_passes_its_unit_tests() {
    let mut promtool = Command::new("promtool");
    promtool.current_dir(DIRECTORY).args(["test", "rules", "alerts.test.yml"]);
    let output = promtool.output().expect("promtool, which scripts/test installs");
    assert!(output.status.success(), "{output:?}");

    let name = Regex::new(r"DuratonKafka\w+").unwrap();
    let [rules, tests, page] = ["alerts.yml", "alerts.test.yml", "../monitoring.md"].map(|file| {
        let text = fs::read_to_string(format!("{DIRECTORY}/{file}")).unwrap();
        let mut names = Vec::from_iter(name.find_iter(&text).map(|it| it.as_str().to_owned()));
        names.sort();
        names.dedup();
        names
    });
    assert_eq!([&tests, &page], [&rules; 2]);
}

#[test]
fn every_rule_and_every_panel_finds_data_when_everything_goes_wrong() {
    let [troubled, shut_out, repeating, cut_off, down] =
        [(); 5].map(|()| format!("127.0.0.1:{}", free_port()));
    let prometheus = Prometheus::scraping(&[&troubled, &shut_out, &repeating, &cut_off, &down]);

    // Partition 0 lost a record and stalls close to retention, 1 falls behind, 2 is paused, and 3
    // has one poison record that can be copied and one that is too large.
    let scene = Scene::on(shared().topic_with(4, &[("retention.ms", "3600000")]));
    let poison = shared().topic_with(1, &[("max.message.bytes", "4000")]);
    scene.topic.produce([aged(50), aged(50)]);
    scene.group.commit(&scene.topic, 0, 0);
    scene.topic.delete_records_below(0, 1);
    scene.topic.produce_to(3, [aged(0), aged(0).key("k".repeat(8000))]);
    scene.duraton.answer(|request| match request.partition() {
        0 => Answer::status(503),
        3 => Answer::status(422),
        _ => Answer::accept(),
    });
    let launch = scene.connector().poison_to(&poison).args(["--rate-limit", "50"]);
    let (_troubled, operator) = Operator::start_on(&launch, &troubled);
    operator.wait_series("paused partition=2", |_| true);
    operator.run(&format!("pause {}:2", scene.topic.name)).expect(0, "paused");

    // This one loses its right to the topic while a request is out, so its commit is refused.
    let (guarded, gate) = (strict().scene(1), Gate::default());
    guarded.topic.produce(["0"]);
    let held = gate.clone();
    guarded.duraton.answer(move |_| {
        held.wait();
        Answer::accept()
    });
    let launch = strict().connector(&guarded, "reader", "right");
    let (connector, _) = Operator::start_on(&launch, &shut_out);
    guarded.duraton.wait_requests(1);
    let no_failure = "duraton_kafka_commit_failures_total == 0";
    let scraped = format!("({no_failure}) and up{{instance=\"{shut_out}\"}}");
    wait_until("the first scrape", || prometheus.has_data(&scraped));
    strict().allow("somebody-else", &guarded.topic);
    connector.wait_log(&[&guarded.topic.name, "Read"]);
    gate.open();

    // For this one all of partition 0 is a repeat, 1 has an open transaction, and a topic is missing.
    let repeats = Scene::new(2);
    let transaction = repeats.topic.transactional_writer();
    transaction.leave_open(1, ["0"]);
    repeats.duraton.answer(|_| Answer::status(202).body(r#"{"deduped":true}"#));
    let launch = repeats.connector().args(["-t", &unique("missing"), "--stall-warning", "1s"]);
    let _repeating = Operator::start_on(&launch, &repeating);

    // And this one's broker never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let launch = Launch::new(&silent.local_addr().unwrap().to_string(), &scene.duraton.url());
    let config = ConfigFile::new("{group: g, topics: t}");
    let (_cut_off, operator) = Operator::start_on(&config.given_to(launch), &cut_off);
    config.write("{grop: g}");
    assert_eq!(operator.code("POST /reload"), 422);

    let (writer, repeater) = (scene.topic.writer(&[]), repeats.topic.writer(&[]));
    for query in [prometheus.rule_queries(), dashboard_queries()].concat() {
        wait_until(&query, || {
            writer.write(1, numbers(0..10));
            repeater.write(0, numbers(0..10));
            prometheus.has_data(&query)
        });
    }
}
