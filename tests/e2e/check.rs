//! `check` says what would go wrong, changes nothing, and ends whatever hangs.

use std::net::TcpListener;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::Value;

use crate::support::*;

const EVENT: &str = "an-event-of-a-customer";
const EVENTS: &str = "GET /events?limit=1";
const ROOMY: (&str, &str) = ("max.message.bytes", "2000000");

fn json_answer() -> Answer {
    Answer::status(200).body(format!(r#"{{"status":"ok","events":["{EVENT}"]}}"#))
}

pub fn healthy(scene: Scene) -> Scene {
    scene.duraton.answer(|_| json_answer());
    scene
}

/// Each expectation is a probe's name or its start, its status, and words of its detail or remedy.
#[track_caller]
pub fn check(launch: Launch, code: i32, expected: &[(&str, &str, &[&str])]) -> Vec<Value> {
    let mut run = launch.args(["check", "--json"]).start();
    assert_eq!(run.wait_exit(Duration::from_secs(15)).code(), Some(code));
    assert_eq!(run.log(), "");
    assert!(!run.stdout().contains(EVENT));
    let report: Value = serde_json::from_str(&run.stdout()).unwrap();
    assert_eq!(report["ok"], code == 0);
    let probes = report["probes"].as_array().unwrap();
    for (name, status, words) in expected {
        let probe = probes.iter().find(|probe| probe["name"].as_str().unwrap().starts_with(name));
        let probe = probe.unwrap_or_else(|| panic!("no probe {name}"));
        assert_eq!(probe["status"], *status, "{probe}");
        let text = format!("{} {}", probe["detail"], probe["remedy"]);
        assert!(words.iter().all(|word| text.contains(word)), "no {words:?} in {probe}");
    }
    assert!(probes.iter().all(|probe| probe["status"] != "fail" || probe["remedy"].is_string()));
    probes.clone()
}

#[test]
fn a_sound_set_up_passes_and_nothing_changes() {
    let scene = healthy(Scene::abc());
    let poison = shared().topic_with(1, &[ROOMY]);
    let launch = scene.connector().poison_to(&poison).args(["--from", "latest"]);
    let probes = check(launch, 0, &[("topic", "ok", &["1 partition;"]), ("group", "ok", &[])]);
    assert!(probes.len() == 12 && probes.iter().all(|probe| probe["status"] == "ok"));

    let asked: Vec<_> =
        scene.duraton.requests().iter().map(|r| format!("{} {}", r.method, r.path)).collect();
    assert_eq!(asked, ["GET /healthz", "GET /readyz", EVENTS]);
    let client: BaseConsumer = shared().client_config().create().unwrap();
    let groups = wait_for("the groups", || client.fetch_group_list(None, PATIENCE).ok());
    assert!(groups.groups().iter().all(|group| group.name() != scene.group.name));
    assert_eq!((scene.committed(), poison.end(0)), (None, 0));
}

#[test]
fn it_says_where_a_start_would_begin_and_who_is_in_the_group() {
    let scene = healthy(Scene::abc());
    let from = |start| scene.connector().args(["--from", start]);
    check(from("earliest"), 0, &[("start", "ok", &["sends up to 3 records", "no members"])]);
    check(from("latest"), 0, &[("start", "ok", &["skips up to 3 records"])]);
    check(from("committed"), 1, &[("start", "fail", &["has no commit", "offsets reset"])]);
    assert_eq!(scene.committed(), None);

    let _member = scene.connector().args(["-X", "client.id=the-first"]).start();
    scene.wait_committed(3);
    let words = ["from the commits of 1 partition", "1 member: the-first"];
    check(from("committed"), 0, &[("start", "ok", &words)]);
}

#[test]
fn topics_partitions_and_patterns_are_each_judged() {
    let scene = healthy(Scene::new(2));
    let topic = scene.topic.name.as_str();
    let with = |args: &[&str]| scene.bare_connector().args(args);
    check(
        with(&["-G", "checked", "-t", &format!("absent,{topic}")]),
        1,
        &[("topic absent", "fail", &["does not exist"]), ("topic topic", "ok", &["2 partitions"])],
    );
    check(with(&["--assign", &format!("{topic}:1")]), 0, &[("topic", "ok", &[])]);
    check(with(&["--assign", &format!("{topic}:1,7")]), 1, &[("topic", "fail", &["partition 7"])]);
    let pattern = |text: &str| with(&["-G", "checked", "--topic-pattern", text]);
    check(pattern(&format!("{topic}.*")), 0, &[("pattern", "ok", &["1 topic", topic])]);
    check(pattern("topic"), 0, &[("pattern", "warn", &["whole name"])]);
}

#[test]
fn the_poison_topic_must_exist_keep_copies_and_take_the_largest() {
    let scene = healthy(Scene::on(shared().topic_with(1, &[("max.message.bytes", "50000")])));
    let to = |config: &[(&str, &str)]| scene.connector().poison_to(&shared().topic_with(1, config));
    check(
        scene.connector().poison_to(&shared().missing_topic("absent")),
        1,
        &[("poison topic", "fail", &["does not exist"]), ("poison size", "skipped", &[])],
    );
    let compacted = to(&[("cleanup.policy", "delete,compact")]);
    check(compacted, 1, &[("poison cleanup", "fail", &["cleanup.policy=delete"])]);
    let remedy = ["max.message.bytes=52048"];
    for (limit, code, status, words) in
        [("49999", 1, "fail", &remedy[..]), ("50000", 0, "warn", &remedy), ("52048", 0, "ok", &[])]
    {
        check(to(&[("max.message.bytes", limit)]), code, &[("poison size", status, words)]);
    }
    let capped = to(&[]).args(["-X", "producer.message.max.bytes=2000"]);
    check(capped, 1, &[("poison size", "fail", &["producer.message.max.bytes=52048"])]);
}

#[test]
fn the_size_that_check_asks_for_takes_the_largest_record_with_the_longest_reason() {
    let scene = Scene::on(shared().topic_with(1, &[("max.message.bytes", "50000")]));
    // The batch and record headers take the other 72 bytes.
    scene.topic.produce([format!("\"{}\"", "x".repeat(49_926)).as_str()]);
    scene.duraton.answer(|_| Answer::status(400).body("no ".repeat(2_000)));
    let poison = shared().topic_with(1, &[("max.message.bytes", "52048")]);
    scene.connector().poison_to(&poison).run_to_end();
    assert_eq!(poison.end(0), 1);
}

#[test]
fn each_wrong_answer_from_duraton_has_its_remedy() {
    let scene = Scene::new(1);
    let page = Answer::status(200).body(format!("<html><title>{EVENT}</title></html>"));
    let tls_port = Answer::status(400).body("Client sent an HTTP request to an HTTPS server.");
    for (answer, key, words) in [
        (Answer::status(401), "", &["no API key", "DURATON_API_KEY"][..]),
        (Answer::status(403), "key", &["refused", "check the API key"]),
        (Answer::status(404), "", &["404", "--url"]),
        (Answer::status(302).header("Location", "/login"), "", &["redirect", "final address"]),
        (page, "", &["web page", "--url"]),
        (tls_port, "", &["https://"]),
    ] {
        scene.duraton.answer(move |_| answer.clone());
        check(scene.connector().env("DURATON_API_KEY", key), 1, &[(EVENTS, "fail", words)]);
    }
    for (status, code, verdict) in [(503, 1, "fail"), (404, 0, "warn")] {
        scene.duraton.answer(move |request| match request.path.as_str() {
            "/readyz" => Answer::status(status),
            _ => json_answer(),
        });
        check(scene.connector(), code, &[("GET /readyz", verdict, &[]), (EVENTS, "ok", &[])]);
    }
}

#[test]
fn a_wrong_password_a_tls_mismatch_and_a_closed_port_are_told_apart() {
    let scene = healthy(strict().scene(1));
    let member = |password| strict().connector(&scene, "reader", password);
    let closed = Launch::new(&format!("127.0.0.1:{}", free_port()), &scene.duraton.url());
    let tls = member("right").args(["-X", "security.protocol=sasl_ssl"]);
    for (launch, words) in [
        (member("wrong"), ["login failed", "sasl.password"]),
        (tls, ["TLS mismatch", "security.protocol"]),
        (closed.args(["-G", "g", "-t", "t"]), ["unreachable", "--brokers"]),
    ] {
        let rest = [("topic", "skipped", &[][..]), ("group", "skipped", &[]), (EVENTS, "ok", &[])];
        check(launch, 1, &[&[("brokers", "fail", &words[..])], &rest[..]].concat());
    }
    let mut plain = member("right").args(["-X", "security.protocol=plaintext", "check"]).start();
    plain.expect_exit(1);
    assert!(plain.stdout().contains("protocol mismatch"));

    let producer = member("right").poison_to(&strict().broker.topic(1));
    check(
        producer.args(["-X", "producer.sasl.password=wrong"]),
        1,
        &[
            ("brokers", "ok", &["SCRAM-SHA-256"]),
            ("producer", "fail", &["login failed"]),
            ("poison topic", "skipped", &[]),
        ],
    );
}

#[test]
fn describing_is_not_enough_and_the_least_rights_are() {
    let (scene, poison) = (healthy(strict().scene(1)), strict().broker.topic(1));
    let launch = || strict().connector(&scene, "reader", "right").poison_to(&poison);
    let allow = |user: &str, operation: &str, on: &[&str]| {
        let at = ["--bootstrap-server", strict().broker.address(), "--add"];
        let rule = ["--allow-principal", user, "--operation", operation];
        kafka_tool("AclCommand", &[&at[..], &rule, on].concat());
    };
    let all = ["--topic", &scene.topic.name, "--group", &scene.group.name, "--topic", &poison.name];

    allow("User:reader", "Describe", &all);
    check(
        launch(),
        1,
        &[
            ("topic", "fail", &["not read", "Read"]),
            ("group", "fail", &["Read"]),
            ("poison topic", "fail", &["Write"]),
        ],
    );
    let pattern = launch().args(["--topic-pattern", &scene.topic.name]);
    check(pattern, 1, &[("pattern", "fail", &["not read"])]);

    allow("User:reader", "Read", &all[..4]);
    allow("User:reader", "Write", &all[4..]);
    let unverified = &["DescribeConfigs"][..];
    check(
        launch(),
        0,
        &[
            ("topic", "ok", &[]),
            ("group", "ok", &[]),
            ("poison topic", "ok", &[]),
            ("poison cleanup", "warn", unverified),
            ("poison size", "warn", unverified),
        ],
    );
}

#[test]
fn a_bad_advertised_address_a_topic_that_stays_missing_and_a_frozen_broker() {
    let spec = BrokerSpec::new(KAFKA_4);
    let (plain, controller) = (spec.port, spec.controller_port);
    let (outside, nowhere) = (free_port(), free_port());
    let listeners = |port| {
        format!(
            "PLAINTEXT://127.0.0.1:{plain},CONTROLLER://127.0.0.1:{controller},\
             OUTSIDE://127.0.0.1:{port}"
        )
    };
    let protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT";
    let broker = spec
        .property("listeners", &listeners(outside))
        .property("advertised.listeners", &listeners(nowhere))
        .property("listener.security.protocol.map", protocols)
        .property("auto.create.topics.enable", "true")
        .start();
    let scene = healthy(Scene::on(broker.topic(1)));

    let missing = scene.connector().args(["-t", "absent"]).poison_to(&broker.missing_topic("dead"));
    let absent = [("topic absent", "fail", &["not exist"][..]), ("poison", "fail", &["not exist"])];
    check(missing.clone(), 1, &absent);
    let misled = Launch::new(&format!("127.0.0.1:{outside}"), &scene.duraton.url());
    check(
        misled.args(["-G", "g", "-t", "t"]),
        1,
        &[
            ("brokers", "ok", &[]),
            ("advertised", "fail", &[&nowhere.to_string(), "advertised.listeners"]),
        ],
    );
    // By now a topic that the first run had asked for would be there.
    check(missing, 1, &absent);

    broker.freeze();
    scene.duraton.answer(|_| Answer::Hang);
    check(
        scene.connector(),
        1,
        &[
            ("brokers", "fail", &["no answer"]),
            ("GET /healthz", "fail", &["no answer"]),
            (EVENTS, "skipped", &[]),
        ],
    );
    broker.thaw();
}

#[test]
fn a_silent_token_server_does_not_hold_it_up() {
    let (scene, silent) = (healthy(strict().scene(1)), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("token.endpoint.url=http://{}/token", silent.local_addr().unwrap());
    let mut launch = scene.connector().args(["-X", "security.protocol=sasl_plaintext"]);
    for property in ["method=oidc", "client.id=id", "client.secret=secret", &endpoint] {
        launch = launch.args(["-X", &format!("sasl.oauthbearer.{property}")]);
    }
    let mut run = launch.args(["-X", "sasl.mechanism=OAUTHBEARER", "check"]).start();
    assert_eq!(run.wait_exit(Duration::from_secs(15)).code(), Some(1));
    assert!(run.stdout().contains("token server"));
}

#[test]
fn no_secret_is_in_either_form_at_any_level() {
    let scene = strict().scene(1);
    scene.duraton.answer(|request| Answer::status(401).body(format!("{request:?}")));
    let url = format!("{}?token=hunter2query", scene.duraton.url());
    let launch = strict().connector(&scene, "reader", "hunter2sasl").env("RUST_LOG", "trace");
    let keyed = launch.clone().url(&url).env("DURATON_API_KEY", "hunter2key");
    let with_login = launch.url(&url.replace("://", "://user:hunter2url@"));
    for (launch, form) in [(&keyed, "check"), (&keyed, "check --json"), (&with_login, "check")] {
        let mut run = launch.clone().args(form.split(' ')).start();
        run.expect_exit(1);
        assert!(run.stdout().contains("[hidden]") && run.log().contains("SASL"));
        assert!(!(run.stdout() + &run.log()).contains("hunter2"));
    }
}
