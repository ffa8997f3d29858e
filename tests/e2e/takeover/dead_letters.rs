//! `replay` and `explain` on the dead letters that real Kafka Connect wrote.

use serde_json::{Value, json};

use super::worker::Worker;
use crate::offsets::{expect_refusal, expect_words, prose, report};
use crate::support::{Answer, Duraton, Launch, Record, Scene, Topic, shared, wait_for, wait_until};

const FIRST_MILLISECOND: i64 = 1_700_000_000_000;

/// Sends all that an expression sees.
const WHOLE_RECORD: [&str; 4] =
    ["--value-format", "text", "--transform", "{key, value, timestamp, rawHeaders}"];

fn lasting_topic() -> Topic {
    shared().topic_with(1, &[("retention.ms", "-1")])
}

pub fn replay_and_explain(worker: &Worker) {
    // The converter fails at offset 0, the sink's endpoint takes 1, and refuses 2.
    let theirs = Scene::on(shared().topic_with(2, &[("retention.ms", "-1")]));
    let records = [Record::new("not JSON").key("k").header("own", "1"), "1".into(), "2".into()];
    let stamped = records.into_iter().zip(FIRST_MILLISECOND..).map(|(it, at)| it.timestamp(at));
    theirs.topic.produce_to(1, stamped);
    theirs.duraton.answer(|it| if it.body == "1" { Answer::accept() } else { Answer::status(422) });

    let [letters, bare_letters, twice] = [(); 3].map(|()| lasting_topic());
    let sinks = [(); 2].map(|()| worker.sink(&theirs, &letters, &[]));
    let headers_off = [("errors.deadletterqueue.context.headers.enable", "false")];
    let bare_sink = worker.sink(&theirs, &bare_letters, &headers_off);
    let second_try = worker.sink(&theirs, &twice, &[("topics", &letters.name)]);
    for (topic, count) in [(&letters, 4), (&bare_letters, 2), (&twice, 4)] {
        wait_until("the dead letters", || topic.end(0) == count);
    }
    // A stop commits.
    for sink in sinks.iter().chain([&bare_sink, &second_try]) {
        worker.order(sink, "stop", "STOPPED");
    }

    let ours = Scene { duraton: Duraton::start(), group: shared().group(), topic: theirs.topic };
    shared_by_two_sinks(&ours, &letters, &sinks);
    without_context_headers(&ours, &bare_letters, &bare_sink);
    dead_lettered_twice(&ours, &letters, &twice);
}

fn command(scene: &Scene, words: &str, letters: &Topic) -> Launch {
    let launch = scene.bare_connector().args(words.split(' ')).args(WHOLE_RECORD);
    launch.args(["--poison-topic", &letters.name])
}

/// The bodies that one run sends.
#[track_caller]
fn sent(scene: &Scene, launch: Launch) -> Vec<Value> {
    let before = scene.duraton.count();
    launch.start().expect_exit(0);
    scene.duraton.requests()[before..].iter().map(|request| request.json()).collect()
}

/// What the connector sends for each record of the topic.
fn delivered(scene: &Scene, topic: &Topic) -> Vec<Value> {
    let launch = scene.bare_connector().args(WHOLE_RECORD);
    sent(scene, launch.args(["--assign", &topic.name, "--exit-at-end"]))
}

/// Waits until the stopped sink's commit has passed the record.
fn explained(scene: &Scene, letters: &Topic, sink: &str, offset: i64) -> Value {
    let words = format!("explain {}:1:{offset} -G connect-{sink}", scene.topic.name);
    let found = || report(command(scene, &words, letters));
    wait_for("the sink's commit", || Some(found()).filter(|it| it["committed"] == 3))
}

fn shared_by_two_sinks(scene: &Scene, letters: &Topic, [sink, other]: &[String; 2]) {
    let replay = |flags: &str| {
        command(scene, format!("replay -t {} {flags}", scene.topic.name).trim_end(), letters)
    };
    let group = format!("-G connect-{sink}");
    let counted = report(replay(&format!("{group} --dry-run")));
    assert_eq!(counted["connect"], json!({"selected": 2, "sinks": [sink], "otherSinks": [other]}));
    assert_eq!((&counted["skipped"]["otherSink"], scene.duraton.count()), (&json!(2), 0));
    let reasons = [
        "VALUE_CONVERTER: org.apache.kafka.connect.errors.DataException: Converting byte[]",
        "TASK_PUT: org.apache.kafka.connect.errors.ConnectException: the status is 422",
    ];
    expect_words(&counted["reasons"].to_string(), &reasons);
    expect_refusal(replay(""), 1, &[sink, other, "--sink NAME"]);
    expect_words(&prose(replay("-G another")), &["Replayed 0", "Left out 4", sink, "--sink"]);
    assert_eq!(scene.duraton.count(), 0);

    let originals = delivered(scene, &scene.topic);
    let failed = [originals[0].clone(), originals[2].clone()];
    let [first, last] = [&failed[..1], &failed[1..]];
    assert_eq!(first[0]["data"]["rawHeaders"], json!([{"name": "own", "value": "MQ=="}]));
    let cases = [
        (group.clone(), &failed[..]),
        (format!("-G another --sink {other}"), &failed),
        (format!("{group} --status none"), &failed),
        (format!("{group} --status 422"), &[]),
        (format!("{group} --filter .offset==2"), last),
        (format!("{group} --until 2023-11-14T22:13:20.001Z"), first),
        (format!("{group} --since 2023-11-14T22:13:20.001Z"), last),
    ];
    for (flags, bodies) in cases {
        assert_eq!(sent(scene, replay(&flags)), bodies, "{flags}");
    }
    assert_eq!(sent(scene, replay(&format!("--sink {sink} --sink {other}"))).len(), 4);
    let going_on = ["2 dead letters", "--since 2023-11-14T22:13:20.003Z", "its original's time"];
    expect_words(&prose(replay(&group)), &going_on);

    let found = explained(scene, letters, sink, 2);
    assert_eq!(found["verdict"], "in-poison-topic");
    assert_eq!(
        (&found["poisonCopy"]["sink"], &found["poisonCopy"]["reason"]),
        (&json!(sink), &json!(reasons[1]))
    );
    assert_eq!(explained(scene, letters, sink, 1)["poisonSearch"], "absent");
    scene.group.commit(&scene.topic, 1, 3);
    let words = format!("explain {}:1:2 -G {}", scene.topic.name, scene.group.name);
    let found = report(command(scene, &words, letters));
    assert_eq!([&found["verdict"], &found["poisonSearch"]], ["committed", "uncertain"]);
}

fn without_context_headers(scene: &Scene, letters: &Topic, sink: &str) {
    let (topic, before) = (&scene.topic.name, scene.duraton.count());
    let said = prose(command(scene, &format!("replay -t {topic} -G connect-{sink}"), letters));
    expect_words(&said, &["Replayed 0", "Left out 2", "context.headers.enable", "backfill"]);
    expect_words(&said, &["every record of the topic under a new dedupe id"]);
    assert_eq!(scene.duraton.count(), before);

    let found = explained(scene, letters, sink, 2);
    expect_words(&found["notes"].to_string(), &["same key, value and timestamp", "or refused"]);
    assert_eq!(explained(scene, letters, sink, 1)["poisonSearch"], "absent");

    let words = format!(
        "backfill -G connect-{sink} -t {} --event-name {topic} --from earliest --execute",
        letters.name
    );
    let events =
        |all: &[Value]| Vec::from_iter(all.iter().map(|it| json!([it["name"], it["data"]])));
    let mut originals = delivered(scene, &scene.topic);
    originals.remove(1);
    assert_eq!(events(&sent(scene, command(scene, &words, &lasting_topic()))), events(&originals));
}

/// The last sink read the first ones' dead letters, so those are the originals.
fn dead_lettered_twice(scene: &Scene, letters: &Topic, twice: &Topic) {
    let replay = |topic: &Topic| command(scene, &format!("replay -t {}", topic.name), twice);
    assert_eq!(report(replay(&scene.topic))["skipped"]["otherSource"], 4);
    let mut replayed = sent(scene, replay(letters));
    replayed.sort_by_key(|body| body["dedupeId"].to_string());
    assert_eq!(replayed, delivered(scene, letters));
}
