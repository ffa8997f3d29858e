//! The steps of `docs/kafka-connect.md`, while a producer never stops.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use serde_json::{Value, json};

use super::worker::Worker;
use crate::offsets::{expect_words, prose, report};
use crate::support::{
    Answer, ConfigFile, Connector, Launch, PATIENCE, Record, Request, Scene, Topic, shared,
    wait_for, wait_until,
};

const PARTITIONS: i64 = 4;
const BATCH: i64 = 5;
const API_KEY: &str = "the-sinks-key";

/// A partition and an offset, which each record's value also holds.
type Place = (i64, i64);

fn is_ours(request: &Request) -> bool {
    request.header("user-agent").is_some_and(|agent| agent.starts_with("duraton-kafka"))
}

/// The sink's body is the value, and ours has it as `data`.
fn data(request: &Request) -> Value {
    if is_ours(request) { request.json()["data"].take() } else { request.json() }
}

fn place(request: &Request) -> Place {
    let data = data(request);
    (data["p"].as_i64().unwrap(), data["n"].as_i64().unwrap())
}

fn is_faulty((partition, offset): Place) -> bool {
    partition == 1 && offset % 20 == 3
}

/// Writes a batch to each partition, again and again.
struct Load(Sender<()>, JoinHandle<i64>);

impl Load {
    fn start(topic: &Topic) -> Self {
        let (writer, (running, stopped)) = (topic.writer(&[]), bounded(0));
        let write = move || {
            let mut n = 0;
            while stopped.recv_timeout(Duration::from_millis(25)) == Err(RecvTimeoutError::Timeout)
            {
                for p in 0..PARTITIONS {
                    let value = |n: i64| json!({"p": p, "n": n, "card": "4111"}).to_string();
                    let record = |n: i64| Record::new(value(n)).key(n.to_string());
                    writer.write(p as i32, (n..n + BATCH).map(record));
                }
                n += BATCH;
            }
            n
        };
        Self(running, thread::spawn(write))
    }

    /// Returns how many records each partition has.
    fn stop(self) -> i64 {
        drop(self.0);
        self.1.join().unwrap()
    }
}

struct Handover<'a> {
    worker: &'a Worker,
    scene: Scene,
    sink: String,
    config: ConfigFile,
}

pub fn under_load(worker: &Worker) {
    let (scene, dead_letters) = (Scene::new(PARTITIONS as i32), shared().topic(1));
    let (is_fixed, stuck_at) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicI64::new(-1)));
    let (fixed, stuck) = (is_fixed.clone(), stuck_at.clone());
    scene.duraton.answer(move |request| match request.method.as_str() {
        "POST" if is_faulty(place(request)) && !fixed.load(SeqCst) => Answer::status(422),
        "POST" if is_ours(request) && place(request) == (0, stuck.load(SeqCst)) => {
            Answer::status(503)
        }
        _ => Answer::accept(),
    });
    let load = Load::start(&scene.topic);
    let it = Handover::begin(worker, scene, &dead_letters);
    it.wait_sent(false, &[0, 1, 2, 3]);
    wait_until("a dead letter", || dead_letters.end(0) > 0);

    it.import();
    it.look_first();
    it.stop_sink();
    let of_connect = dead_letters.end(0);
    let ours = it.run("--concurrency 4").start();
    it.wait_sent(true, &[0, 1, 2, 3]);
    wait_until("our status", || it.run("status --check").start().wait_exit(PATIENCE).success());
    wait_until("a copy of ours", || dead_letters.end(0) > of_connect);

    is_fixed.store(true, SeqCst);
    it.wait_sent(true, &[1]);
    let refused = it.events().iter().filter(|request| request.status == Some(422)).count();
    wait_until("each refused record's copy", || dead_letters.end(0) == refused as i64);
    let replayed = report(it.run("replay"));
    assert_eq!(replayed["connect"]["selected"], of_connect);
    assert_eq!(replayed["accepted"], dead_letters.end(0));

    let handed_back = it.go_back(ours, &stuck_at);

    let mut ours = it.both_at_once();
    let written = load.stop();
    it.wait_all(written);
    ours.stop();
    for request in it.events() {
        let (p, n) = place(&request);
        assert_eq!(data(&request), json!({"p": p, "n": n, "via": "kafka"}));
        assert_eq!(request.header("authorization"), Some(&*format!("Bearer {API_KEY}")));
        assert_eq!(request.path, "/events");
        assert!(
            !is_ours(&request) || request.dedupe_id() == format!("{}:{p}:{n}", it.scene.topic.name)
        );
    }
    // With both in the group, each of two rebalances may repeat what was not committed.
    let is_bounded = |((p, n), count): (Place, u32)| match n < handed_back[p as usize] {
        true => count == 1,
        false => count <= 3,
    };
    assert!(it.arrivals().into_iter().all(is_bounded), "{:?}", it.repeats());
    eprintln!("{} records, and {} repeated", written * PARTITIONS, it.repeats().len());
}

impl<'a> Handover<'a> {
    fn begin(worker: &'a Worker, scene: Scene, dead_letters: &Topic) -> Self {
        let settings = [
            ("tasks.max", "2"),
            ("http.authorization.type", "static"),
            ("http.headers.authorization", &format!("Bearer {API_KEY}")),
            ("transforms", "hide,label"),
            ("transforms.hide.type", "org.apache.kafka.connect.transforms.ReplaceField$Value"),
            ("transforms.hide.exclude", "card"),
            ("transforms.label.type", "org.apache.kafka.connect.transforms.InsertField$Value"),
            ("transforms.label.static.field", "via"),
            ("transforms.label.static.value", "kafka"),
        ];
        let sink = worker.sink(&scene, dead_letters, &settings);
        Self { worker, scene, sink, config: ConfigFile::new("{}") }
    }

    fn import(&self) {
        let import = Launch::new("", "").args(["import", "connect"]);
        let import = import.args([self.worker.export(&self.sink)]).args(["--worker"]);
        let mut import = import.args([self.worker.properties()]).start();
        import.expect_exit(0);
        // Every later command has only this file to say where Kafka and Duraton are.
        expect_words(&import.stdout(), &[shared().address(), &self.scene.duraton.url()]);
        self.config.write_whole(&import.stdout());
    }

    fn run(&self, words: &str) -> Launch {
        let launch = Launch::new("", "").env("DURATON_API_KEY", API_KEY);
        self.config.given_to(launch.args(words.split(' ')))
    }

    /// None of this disturbs the running sink.
    fn look_first(&self) {
        let task = format!("connector-consumer-{}-0", self.sink);
        wait_until("the sink's first commit", || {
            report(self.run("offsets show"))["partitions"][0]["committed"].is_i64()
        });
        expect_words(&prose(self.run("check")), &[&task, "/stop"]);
        expect_words(&prose(self.run("preview -n 1")), &["deliver", "via"]);
        expect_words(&prose(self.run("status")), &[&task, "Kafka Connect owns it"]);
        assert!(!self.events().iter().any(is_ours));
    }

    fn stop_sink(&self) {
        self.worker.order(&self.sink, "stop", "STOPPED");
        let commits = self.commits_once_empty();
        let sent = |p| self.events().iter().filter(|it| place(it).0 == p).count() as i64;
        assert_eq!(commits, Vec::from_iter((0..PARTITIONS).map(sent)), "a stop commits all");
    }

    /// Leaves a commit whose offset map lists what has overtaken one stuck record. Returns the commits.
    fn go_back(&self, mut ours: Connector, stuck_at: &AtomicI64) -> Vec<i64> {
        let stuck = wait_for("an offset that is yet to be written", || {
            let offset = self.scene.topic.end(0) + 20 * BATCH;
            stuck_at.store(offset, SeqCst);
            (self.scene.topic.end(0) <= offset).then_some(offset)
        });
        wait_until("it to be overtaken", || self.arrivals().contains_key(&(0, stuck + 5)));
        ours.stop();
        stuck_at.store(-1, SeqCst);
        assert_eq!(self.repeats(), [], "after the takeover");
        let commits = self.commits_once_empty();
        assert_eq!(commits[0], stuck);
        let is_above = |(p, n): &Place| *n > commits[*p as usize];
        let overtakers = Vec::from_iter(self.arrivals().into_keys().filter(is_above));

        self.worker.order(&self.sink, "resume", "RUNNING");
        self.wait_all(self.scene.topic.end(0) + 5);
        assert_eq!(self.repeats(), overtakers, "after the way back");
        commits
    }

    fn commits_once_empty(&self) -> Vec<i64> {
        let offsets = wait_for("an empty group", || {
            Some(report(self.run("offsets show"))).filter(|it| it["members"] == json!([]))
        });
        let partitions = offsets["partitions"].as_array().unwrap();
        partitions.iter().map(|it| it["committed"].as_i64().expect("a commit")).collect()
    }

    /// The mistake of pausing the sink, and starting beside it: its tasks keep their share.
    fn both_at_once(&self) -> Connector {
        self.worker.order(&self.sink, "pause", "PAUSED");
        let ours = self.run("--concurrency 1").start();
        ours.wait_log(&["warn", "Kafka Connect", "/stop"]);
        ours.wait_log(&["assigned"]);
        wait_until("both in the group", || {
            let status = report(self.run("status"));
            let rows = status["partitions"].as_array().unwrap();
            let (of_ours, theirs): (Vec<_>, Vec<_>) =
                rows.iter().partition(|row| row["owner"]["clientId"] == "duraton-kafka");
            let is_connects = |row: &&Value| row["state"] == "unknown" && row["stale"] == true;
            !of_ours.is_empty() && !theirs.is_empty() && theirs.iter().all(is_connects)
        });
        self.run("status --check").start().expect_exit(1);
        self.worker.order(&self.sink, "stop", "STOPPED");
        self.wait_sent(true, &[0, 1, 2, 3]);
        ours
    }

    /// Leaves out the probes of `check`.
    fn events(&self) -> Vec<Request> {
        self.scene.duraton.requests().into_iter().filter(|it| it.method == "POST").collect()
    }

    /// How often each record has been accepted.
    fn arrivals(&self) -> BTreeMap<Place, u32> {
        let mut all = BTreeMap::new();
        for request in self.events().iter().filter(|it| it.accepted()) {
            *all.entry(place(request)).or_default() += 1;
        }
        all
    }

    fn repeats(&self) -> Vec<Place> {
        self.arrivals().into_iter().filter(|(_, count)| *count > 1).map(|(at, _)| at).collect()
    }

    /// Waits for some more records of each of these partitions, from us or from Connect.
    fn wait_sent(&self, by_us: bool, partitions: &[i64]) {
        let before = self.events().len();
        wait_until("more records", || {
            let later = self.events().split_off(before);
            let later = later.iter().filter(|it| it.accepted() && is_ours(it) == by_us);
            let sent = Vec::from_iter(later.map(|it| place(it).0));
            partitions.iter().all(|p| sent.iter().filter(|it| *it == p).count() >= 10)
        });
    }

    /// Waits until every record below this offset has been accepted.
    fn wait_all(&self, end: i64) {
        wait_until("every record", || {
            let arrived = self.arrivals();
            (0..PARTITIONS).all(|p| (0..end).all(|n| arrived.contains_key(&(p, n))))
        });
    }
}
