//! A record's trace context and chosen headers go on its request, and nothing else of them does.

use serde_json::json;

use crate::support::{Answer, ConfigFile, Operator, Record, Request, Scene, shared};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn parent() -> String {
    format!("00-{TRACE}-00f067aa0ba902b7-01")
}

fn traced(value: &str) -> Record {
    Record::new(value).header("traceparent", parent())
}

/// The headers that not every request has.
fn extra(request: &Request) -> Vec<String> {
    let usual =
        ["host", "user-agent", "accept", "accept-encoding", "content-type", "content-length"];
    let extra = request.headers.iter().filter(|(name, _)| !usual.contains(&name.as_str()));
    extra.map(|(name, value)| format!("{name}: {value}")).collect()
}

/// Sends each case's record, and checks its request's headers and how many were left out in all.
#[track_caller]
fn check(flags: &[&str], cases: &[(Record, Vec<String>)], left_out: u32) {
    let scene = Scene::with(cases.iter().map(|case| case.0.clone()));
    let (_connector, operator) = Operator::start(&scene.connector().args(flags));
    scene.wait_committed(cases.len() as i64);
    let sent = Vec::from_iter(scene.duraton.requests().iter().map(extra));
    assert_eq!(sent, Vec::from_iter(cases.iter().map(|case| case.1.clone())));
    operator.scrape().expect(&[("headers_left_out_total", left_out)]);
}

#[test]
fn a_valid_trace_context_is_passed_on_by_default() {
    let (valid, line) = (parent(), format!("traceparent: {}", parent()));
    let with_parent = |text: &str| Record::new("1").header("traceparent", text);
    let with_state = |text: &str| traced("1").header("tracestate", text);
    let later = format!("cc{}-more", &valid[2..]);
    let mut cases = vec![
        (traced("1").header("baggage", "a=b"), vec![line.clone()]),
        (with_state("a=1, b@c=x y,"), vec![line.clone(), "tracestate: a=1, b@c=x y,".into()]),
        (with_state(""), vec![line.clone()]),
        (with_parent("stale").header("traceparent", &valid), vec![line.clone()]),
        (with_parent(&later), vec![format!("traceparent: {later}")]),
        (traced("1").null_header("traceparent"), vec![]),
        (Record::new("1").header("tracestate", "a=1"), vec![]),
    ];
    let bad_parents = [
        String::new(),
        valid.to_uppercase(),
        valid.replace(TRACE, &"0".repeat(32)),
        valid.replace("00f067aa0ba902b7", &"0".repeat(16)),
        format!("ff{}", &valid[2..]),
        format!("{valid}-more"),
        format!("{later}\r\nx-added: 1"),
        valid[1..].into(),
    ];
    let bad_states = ["a".into(), "A=1".into(), "a=1\r\nx-added: 1".into(), "a=1,".repeat(33)];
    cases
        .extend(bad_parents.iter().map(|it| (with_parent(it).header("tracestate", "a=1"), vec![])));
    cases.extend(bad_states.iter().map(|it: &String| (with_state(it), vec![line.clone()])));
    check(&[], &cases, (bad_parents.len() + bad_states.len()) as u32);
}

#[test]
fn the_trace_context_gives_way_to_the_settings() {
    let record = || traced("1").header("tracestate", "a=1");
    check(&["--trace-context", "off"], &[(record(), vec![])], 0);
    let fixed = ["--http-header", "traceparent: fixed"];
    check(&fixed, &[(record(), vec!["traceparent: fixed".into()])], 0);
}

#[test]
fn a_chosen_header_is_sent_if_it_is_legal_and_fits() {
    let tenant = |value: &[u8]| Record::new("1").header("tenant id", value).header("b", "2");
    let both = |value: &str| vec![format!("x-tenant: {value}"), "b: 2".to_owned()];
    let (longest, other) = ("x".repeat(4096 - "x-tenant: \r\n".len()), vec!["b: 2".to_owned()]);
    let cases = [
        (tenant(b"acme \"a\"\t1").header("B", "3").header("c", "4"), both("acme \"a\"\t1")),
        (tenant(b"old").header("tenant id", "new"), both("new")),
        (tenant(b""), both("")),
        (tenant(b"old").null_header("tenant id"), other.clone()),
        (tenant(b"a\r\nAuthorization: Bearer mine"), other.clone()),
        (tenant(b"a\0b"), other.clone()),
        (tenant("café".as_bytes()), other.clone()),
        (tenant(longest.as_bytes()), vec![format!("x-tenant: {longest}")]),
        (tenant(format!("{longest}x").as_bytes()), other),
    ];
    check(&["--forward-header", "tenant id=X-Tenant", "--forward-header", "b"], &cases, 5);
}

#[test]
fn a_server_that_finds_the_head_too_large_gets_the_record_without_its_headers() {
    let first = traced("0").header("b", "2");
    let scene = Scene::with([first, traced("1"), traced("2"), traced("3"), Record::new("4")]);
    let page = |words| Answer::status(400).body(format!("<html><p>{words}</p></html>"));
    scene.duraton.answer(move |request| match (request.header("traceparent"), request.offset()) {
        (None, _) => Answer::accept(),
        (_, 0) => Answer::status(431),
        (_, 1) => page("Request header is too large"),
        (_, 2) => page("HTTP Error 400. The size of the request headers is too long."),
        _ => Answer::status(400).body("Request Header Or Cookie Too Large"),
    });
    let (_connector, operator) =
        Operator::start(&scene.connector().args(["--forward-header", "b"]));
    scene.wait_committed(5);
    assert_eq!(scene.duraton.offsets(), [0, 0, 1, 1, 2, 2, 3, 3, 4]);
    operator.scrape().expect(&[("headers_left_out_total", 5), ("retries_total", 0)]);
}

#[test]
fn a_page_that_gives_no_reason_is_a_stall_that_names_the_forwarded_headers() {
    let scene = Scene::with([traced("1")]);
    scene.duraton.answer(|_| Answer::status(400).body("<html><h1>Bad Request</h1></html>"));
    let connector = scene.connector().args(["--stall-warning", "100ms"]).start();
    connector.wait_log(&["warn", "400", "--forward-header", "--trace-context"]);
    assert!(scene.duraton.requests().iter().all(|it| it.header("traceparent").is_some()));
}

/// A server that stops reading at the head may take the rest for a request, and end with a 400.
#[test]
fn the_connection_that_a_large_head_spoiled_does_not_judge_the_record() {
    const LAST_WORDS: &str = "HTTP/1.1 400 X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    let scene = Scene::with([traced("1")]);
    scene.duraton.answer(|request| match (request.header("traceparent"), request.connection) {
        (Some(_), _) => Answer::status(431),
        (None, 0) => Answer::Raw(LAST_WORDS.into()),
        _ => Answer::accept(),
    });
    scene.connector().run_to_end();
    assert_eq!(scene.duraton.accepted().len(), 1);
}

#[test]
fn a_refusal_that_quotes_a_header_is_not_taken_for_a_gateways_words() {
    let scene = Scene::with([traced("1").header("tracestate", "a=Invalid hostname"), "2".into()]);
    scene.duraton.answer(|request| match request.header("tracestate") {
        Some(state) => Answer::status(400).body(format!("no such order (trace {state})")),
        None => Answer::accept(),
    });
    let poison = shared().topic(1);
    scene.connector().poison_to(&poison).run_to_end();
    assert_eq!((scene.duraton.offsets(), poison.end(0)), (vec![0, 1], 1));
}

#[test]
fn a_reload_changes_the_headers_of_a_record_that_is_being_retried() {
    let (scene, file) = (Scene::with([traced("1").header("b", "2")]), ConfigFile::new("{}"));
    scene.duraton.answer(|it| Answer::status(if it.header("b").is_some() { 202 } else { 503 }));
    let connector = file.given_to(scene.connector()).start();
    scene.duraton.wait_requests(1);
    file.write("{forwardHeaders: [b], traceContext: off}");
    connector.signal(libc::SIGHUP);
    assert_eq!(extra(&scene.duraton.wait_accepted(1)[0]), ["b: 2"]);
}

#[test]
fn every_part_and_a_replay_go_on_with_the_trace() {
    let (scene, poison) = (Scene::with([traced("[1,2]")]), shared().topic(1));
    scene.duraton.answer_first(|_| Answer::status(422));
    let launch = scene.connector().poison_to(&poison).args(["--split", ".value[]"]);
    launch.run_to_end();
    scene.duraton.accept_all();
    launch.args(["replay"]).start().expect_exit(0);

    let requests = scene.duraton.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(Request::part)), ["0#0", "0#1", "0#0", "0#1"]);
    assert!(requests.iter().all(|request| request.header("traceparent") == Some(&parent())));
}

#[test]
fn json_lines_have_the_event_the_group_and_their_records_trace_id() {
    let scene = Scene::with([traced("1"), traced("2").header("b", "private-tenant"), "3".into()]);
    scene.duraton.answer(|_| Answer::status(503));
    let flags = ["--log-format", "json", "-v", "--stall-warning", "100ms", "--forward-header", "b"];
    let mut connector = scene.connector().args(flags).start();
    connector.wait_log(&[r#""event":"stalled""#]);
    scene.duraton.answer(|request| match request.offset() {
        1 => Answer::status(422).body("no tenant private-tenant"),
        _ => Answer::accept(),
    });
    scene.wait_committed(3);
    connector.stop();

    let log = connector.json_log();
    assert!(log.iter().all(|line| line["event"].is_string() && line["group"] == scene.group.name));
    for (event, offset, trace) in [
        ("started", None, None),
        ("partitions_assigned", None, None),
        ("attempt_failed", Some(0), Some(TRACE)),
        ("stalled", Some(0), Some(TRACE)),
        ("record_accepted", Some(0), Some(TRACE)),
        ("poison_discarded", Some(1), Some(TRACE)),
        ("record_accepted", Some(2), None),
        ("stopped", None, None),
    ] {
        let is_it =
            |line: &&serde_json::Value| line["event"] == event && line["offset"] == json!(offset);
        assert_eq!(log.iter().find(is_it).expect(event)["trace_id"], json!(trace), "{event}");
    }
    assert_eq!(connector.lines(&["private-tenant"]), [""; 0]);
}
