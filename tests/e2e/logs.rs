//! What the log holds, what it leaves out, and its two formats.

use serde_json::json;

use crate::support::{Answer, Connector, Record, Scene};

const HOSTILE: &str = "first\nsecond\r\x1b[31mred\x07\u{9b}\"end";

#[test]
fn a_healthy_run_says_what_it_reads_and_sums_up_but_names_no_record() {
    let scene = Scene::with(["1"; 321]);
    let connector = scene.connector().run_to_end();

    let log = connector.lines(&[]);
    assert!(log.len() < 10, "{} lines", log.len());
    assert_eq!(
        connector.wait_log(&[&scene.topic.name, &scene.group.name, &scene.duraton.url()]),
        log[0]
    );
    assert_eq!(connector.lines(&["321"]).last(), log.last());
    assert_eq!(connector.lines(&["info"]), log);
    assert_eq!(connector.stdout(), "");
}

#[test]
fn quiet_keeps_only_trouble_and_verbose_adds_detail() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::status(400));
    let launch =
        scene.bare_connector().args(["--assign", &scene.topic.name, "--log-format", "json"]);
    let levels = |connector: Connector| {
        ["warn", "info", "debug"].map(|level| !connector.json_log_at(level).is_empty())
    };
    assert_eq!(levels(launch.clone().args(["-q"]).run_to_end()), [true, false, false]);
    assert_eq!(levels(launch.clone().args(["-v"]).run_to_end()), [true, true, true]);
    scene.duraton.answer_first(|_| Answer::status(503));
    assert_eq!(levels(launch.env("RUST_LOG", "error").run_to_end()), [false, false, false]);
}

#[test]
fn a_json_line_has_its_fields_at_the_top_level() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::status(422).body(HOSTILE));
    let connector = scene.connector().args(["--log-format", "json"]).run_to_end();

    for entry in connector.json_log() {
        assert!(entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{entry}");
        assert!(entry["level"].is_string() && entry["message"].is_string(), "{entry}");
    }
    let [warning] = &connector.json_log_at("warn")[..] else { panic!("not one warning") };
    let fields = ["topic", "partition", "offset", "status"].map(|field| &warning[field]);
    assert_eq!(json!(fields), json!([scene.topic.name, 0, 1, 422]));
}

#[test]
fn line_breaks_and_terminal_escapes_stay_inside_one_line() {
    let scene = Scene::with(["0", HOSTILE]);
    scene.duraton.answer(|_| Answer::status(400).body(HOSTILE));
    for format in ["text", "json"] {
        let args = ["--assign", &scene.topic.name, "--log-payloads", "--log-format", format];
        let connector = scene.bare_connector().args(args).run_to_end();
        assert_eq!(connector.lines(&["first", "second", "red", "end"]).len(), 2);
        assert_eq!(connector.log().chars().find(|c| c.is_control() && *c != '\n'), None);
    }
}

#[test]
fn a_payload_is_logged_only_on_request() {
    let values = [
        r#""private-accepted""#,
        r#""private-refused""#,
        r#""private-retried""#,
        "private-not-json",
    ];
    let scene = Scene::with(
        values.map(|value| Record::new(value).key("private-key").header("h", "private-header")),
    );
    let run = |args: &[&str]| {
        scene
            .duraton
            .answer_first(|request| Answer::status([202, 400, 503][request.offset() as usize]));
        scene
            .bare_connector()
            .args(["--assign", &scene.topic.name])
            .args(args)
            .env("RUST_LOG", "trace")
            .run_to_end()
    };
    assert_eq!(run(&[]).lines(&["private-"]), [""; 0]);

    let connector = run(&["--log-payloads"]);
    connector.wait_log(&["warn", "offset=1", "private-refused"]);
    connector.wait_log(&["warn", "offset=3", "private-not-json"]);
}

#[test]
fn closed_output_stops_nothing_while_no_record_is_discarded() {
    let scene = Scene::abc();
    scene.duraton.answer_first(|_| Answer::status(503));
    let launch = scene.connector().closed_output();
    launch.run_to_end();
    assert_eq!(scene.committed(), Some(3));

    launch.clone().args(["--help"]).start().expect_exit(0);
    launch.args(["--retry-min", "0s"]).start().expect_exit(2);
}
