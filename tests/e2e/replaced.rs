//! Logs whose offsets are used again, against an endpoint that drops a repeated id as Duraton does.

mod dedupes;
mod metadata;
mod topics;
mod truncation;

use std::collections::BTreeSet;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::{Answer, Launch, Request, Scene, Topic, shared, wait_until};

/// A scene whose endpoint starts one workflow for each id, and refuses a record that says "bad".
struct Deduping {
    scene: Scene,
    started: Arc<Mutex<Vec<Request>>>,
}

impl Deduping {
    fn new(partitions: i32) -> Self {
        Self::on(shared().topic(partitions))
    }

    fn on(topic: Topic) -> Self {
        let (scene, started) = (Scene::on(topic), Arc::<Mutex<Vec<Request>>>::default());
        let seen = started.clone();
        scene.duraton.answer(move |request| {
            let mut seen = seen.lock().unwrap();
            if value_of(request).starts_with("bad") {
                Answer::status(422)
            } else if seen.iter().any(|it| it.dedupe_id() == request.dedupe_id()) {
                Answer::accept().body(r#"{"deduped":true}"#)
            } else {
                seen.push(request.clone());
                Answer::accept()
            }
        });
        Self { scene, started }
    }

    /// The requests that started a workflow, for the records whose value begins with `word`.
    fn started(&self, word: &str) -> Vec<Request> {
        let started = self.started.lock().unwrap();
        started.iter().filter(|it| value_of(it).starts_with(word)).cloned().collect()
    }

    fn started_ids(&self, word: &str) -> BTreeSet<String> {
        self.started(word).iter().map(Request::dedupe_id).collect()
    }

    /// Waits until so many different records have started a workflow.
    #[track_caller]
    fn wait_started(&self, word: &str, count: usize) {
        wait_until(&format!("{count} {word} records of {} to count", self.topic.name), || {
            let records = self.started(word).into_iter().map(|it| (it.partition(), value_of(&it)));
            BTreeSet::from_iter(records).len() == count
        });
    }

    /// The one mark under which the `word` records started their workflows.
    #[track_caller]
    fn mark(&self, word: &str) -> String {
        let marks = BTreeSet::from_iter(self.started(word).iter().map(Request::topic));
        assert_eq!(marks.len(), 1, "{marks:?}");
        marks.first().unwrap().split_once('@').expect("a mark").1.into()
    }

    fn ids(&self, mark: Option<&str>, offsets: Range<i64>) -> BTreeSet<String> {
        let mark = mark.map(|mark| format!("@{mark}")).unwrap_or_default();
        offsets.map(|offset| format!("{}{mark}:0:{offset}", self.topic.name)).collect()
    }

    fn make_again(&self, partitions: i32) {
        self.topic.delete();
        self.topic.create(partitions, &[]);
    }

    fn command(&self, words: &str) -> Launch {
        let launch = self.bare_connector().args(words.split(' '));
        launch.args(["-G", &self.group.name, "-t", &self.topic.name])
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&stdout(self.command(words).args(["--json"]))).unwrap()
    }

    #[track_caller]
    fn explain(&self, offset: i64, flags: &str) -> Value {
        self.json(format!("explain {}:0:{offset} {flags}", self.topic.name).trim())
    }

    #[track_caller]
    fn previewed_ids(&self) -> BTreeSet<String> {
        let lines = stdout(self.command("preview --json -n 100"));
        let id =
            |line: &str| line.split(r#""dedupeId":""#).nth(1)?.split('"').next().map(String::from);
        lines.lines().filter_map(id).collect()
    }
}

impl Deref for Deduping {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

#[track_caller]
fn stdout(command: Launch) -> String {
    let mut command = command.start();
    command.expect_exit(0);
    command.stdout()
}

fn values(word: &str, numbers: Range<i64>) -> Vec<String> {
    numbers.map(|number| format!(r#""{word} {number}""#)).collect()
}

fn value_of(request: &Request) -> String {
    request.json()["data"].as_str().expect("a string").into()
}
