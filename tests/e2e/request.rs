//! The request that a record becomes, and the order in which requests go out.

mod headers;

use serde_json::json;

use crate::support::{Answer, Gate, Record, Request, Scene};

#[test]
fn a_record_becomes_one_post_with_only_the_documented_fields() {
    let scene = Scene::new(3);
    scene.topic.produce_to(2, [Record::new(r#"{"id":7}"#).key("k").header("h", "v")]);
    scene.connector().run_to_end();

    let [request] = &scene.duraton.requests()[..] else { panic!("not one request") };
    let topic = &scene.topic.name;
    assert_eq!((&*request.method, &*request.path), ("POST", "/events"));
    assert_eq!(request.header("content-type"), Some("application/json"));
    assert_eq!(request.header("authorization"), None);
    assert_eq!(
        request.json(),
        json!({"name": topic, "data": {"id": 7}, "dedupeId": format!("{topic}:2:0")})
    );
    assert_eq!(scene.group.committed(&scene.topic, 2), Some(1));
}

#[test]
fn settings_shape_the_event_and_stay_text() {
    let scene = Scene::with(["1"]);
    let (name, app) = ("order \"paid\" \\", "shöp");
    scene
        .connector()
        .args(["--event-name", name, "--dedupe-prefix", "eu\"/"])
        .env("DURATON_APP", app)
        .env("DURATON_API_KEY", "key-1")
        .run_to_end();

    let request = &scene.duraton.requests()[0];
    let id = format!("eu\"/{}:0:0", scene.topic.name);
    assert_eq!(request.json(), json!({"name": name, "app": app, "data": 1, "dedupeId": id}));
    assert_eq!(request.header("authorization"), Some("Bearer key-1"));
}

#[test]
fn events_is_appended_to_the_url_unless_it_is_there() {
    let scene = Scene::with(["1"]);
    let cases = [
        ("/", "/events"),
        ("/events", "/events"),
        ("/events/", "/events"),
        ("/api/v1", "/api/v1/events"),
        ("/myevents", "/myevents/events"),
        ("/api?tenant=a", "/api/events?tenant=a"),
    ];
    for (ending, _) in cases {
        let url = scene.duraton.url() + ending;
        scene.bare_connector().url(&url).args(["--assign", &scene.topic.name]).run_to_end();
    }
    let paths: Vec<_> = scene.duraton.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, cases.map(|(_, path)| path));
}

#[test]
fn each_partition_is_delivered_once_in_order_over_kept_connections() {
    let scene = Scene::new(4);
    for (partition, codec) in (0..).zip(["gzip", "snappy", "lz4", "zstd"]) {
        let values = (0..250).map(|n| format!("[{partition},{n}]"));
        scene.topic.writer(&[("compression.type", codec)]).write(partition, values);
    }
    scene.connector().run_to_end();

    let requests = scene.duraton.requests();
    for partition in 0..4 {
        let own = requests.iter().filter(|request| request.partition() == partition);
        let sent: Vec<_> =
            own.map(|request| (request.offset(), request.json()["data"].take())).collect();
        assert_eq!(sent, (0..250).map(|n| (n, json!([partition, n]))).collect::<Vec<_>>());
        assert_eq!(scene.group.committed(&scene.topic, partition), Some(250));
    }
    assert!(requests.iter().all(|request| request.connection < 20), "connections are not kept");
}

#[test]
fn nothing_passes_a_record_until_its_answer_has_come() {
    let scene = Scene::abc();
    let answer = Gate::default();
    let held = answer.clone();
    scene.duraton.answer(move |request| {
        if request.offset() == 1 {
            held.wait();
        }
        Answer::accept()
    });
    let connector = scene.connector().args(["--stall-warning", "500ms"]).start();

    connector.wait_log(&["stalled", "offset=1"]);
    scene.wait_committed(1);
    assert_eq!(scene.duraton.offsets(), [0, 1]);

    answer.open();
    scene.wait_committed(3);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn every_delivery_of_a_record_has_the_same_bytes_even_after_a_crash() {
    let scene = Scene::with(["1", "{ \"b\": 1.10,\n\"a\": [] }", "3"]);
    scene.duraton.answer_offset(1, Answer::status(500));
    // A static member takes its place back at once, where a new one would wait out the old session.
    let launch = scene.connector().args(["-X", "group.instance.id=only"]);
    let mut crashed = launch.start();
    scene.expect_stall_at(1);
    crashed.kill();

    scene.duraton.accept_all();
    launch.run_to_end();
    let requests = scene.duraton.requests();
    let [_, repeats @ .., last] = &requests[..] else { panic!("too few requests") };
    assert!(repeats.iter().all(|request| request.body == repeats[0].body), "{repeats:#?}");
    assert!(repeats.last().is_some_and(Request::accepted));
    assert_eq!(last.offset(), 2);
}
