//! A scene on the strict broker in which both of the connector's clients must work: Duraton refuses
//! every odd offset, so the consumer reads and commits, and the producer copies.

use std::cell::Cell;
use std::fs;
use std::ops::Deref;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::topic::Writer;
use super::{
    Acl, Answer, Cluster, Launch, Listener, Request, Scene, Topic, numbers, strict, unique,
    wait_until,
};

pub struct Trial {
    scene: Scene,
    pub poison: Topic,
    /// A name that no other test logs in with.
    pub user: String,
    dir: TempDir,
    writer: Writer,
    written: Cell<i64>,
}

impl Trial {
    /// Its directory holds the broker's authority as `ca.pem`.
    pub fn new() -> Self {
        let trial = Self::on(&strict().broker);
        trial.write("ca.pem", &strict().ca);
        trial
    }

    pub fn on(broker: &Cluster) -> Self {
        let scene = Scene::on(broker.topic(1));
        scene.duraton.answer(Self::verdict);
        Self {
            writer: scene.topic.writer(&[]),
            scene,
            poison: broker.topic(1),
            user: unique("user"),
            dir: TempDir::new().unwrap(),
            written: 0.into(),
        }
    }

    pub fn verdict(request: &Request) -> Answer {
        if request.offset() % 2 == 0 { Answer::accept() } else { Answer::status(422) }
    }

    /// Has everything but the login.
    pub fn launch(&self, listener: Listener) -> Launch {
        self.launch_at(strict().address(listener))
    }

    pub fn launch_at(&self, address: &str) -> Launch {
        Launch::new(address, &self.duraton.url())
            .args(["-G", &self.group.name, "-t", &self.topic.name, "--commit-interval", "100ms"])
            .args(["-X", "reconnect.backoff.max.ms=300"])
            // A member that is dropped during an outage may rightly repeat records.
            .args(["-X", "session.timeout.ms=45000"])
            .poison_to(&self.poison)
    }

    /// What a connector from [`Self::launch`] needs.
    pub fn rules(&self) -> [Acl; 3] {
        [
            Acl::topic("Read", &self.topic.name),
            Acl::group("Read", &self.group.name),
            Acl::topic("Write", &self.poison.name),
        ]
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().into()
    }

    /// Replaces the file by a rename, and returns its path. `DIR` in the text becomes the directory.
    pub fn write(&self, name: &str, text: &str) -> String {
        let text = text.replace("DIR/", &self.path(""));
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
        self.path(name)
    }

    /// Writes `STEM.crt`, `STEM.key`, and both in `STEM.pem`. Returns the key.
    pub fn write_identity(&self, stem: &str, user: &str) -> String {
        let (certificate, key) = strict().identity(user);
        self.write(&format!("{stem}.crt"), &certificate);
        self.write(&format!("{stem}.key"), &key);
        self.write(&format!("{stem}.pem"), &format!("{key}{certificate}"));
        key
    }

    /// Packs `STEM.pem` into `STEM.p12`.
    pub fn write_pkcs12(&self, stem: &str, password: &str) {
        let output = Command::new("openssl")
            .args(["pkcs12", "-export", "-passout", &format!("pass:{password}")])
            .args(["-in", &self.path(&format!("{stem}.pem")), "-out", &self.path("new")])
            .output()
            .expect("the openssl program");
        assert!(output.status.success(), "{output:?}");
        fs::rename(self.path("new"), self.path(&format!("{stem}.p12"))).unwrap();
    }

    /// Adds a record to deliver and one to copy.
    pub fn feed(&self) {
        let next = self.written.replace(self.written.get() + 2);
        self.writer.write(0, numbers(next..next + 2));
    }

    /// Keeps records coming until the condition holds.
    #[track_caller]
    pub fn feed_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        wait_until(what, || {
            self.feed();
            holds()
        });
    }

    /// Keeps records coming for as long as a login or a token could still be good.
    pub fn feed_past(&self, lifetime: Duration) {
        let start = Instant::now();
        self.feed_until("a lifetime to pass", || start.elapsed() > lifetime);
    }

    /// Adds two records, and waits until all are committed.
    #[track_caller]
    pub fn expect_flow(&self) {
        self.feed();
        self.wait_committed(self.written.get());
    }

    /// Every record was accepted or copied, in order and once.
    #[track_caller]
    pub fn expect_each_once(&self) {
        let every_other = |first| (first..self.written.get()).step_by(2).collect::<Vec<_>>();
        let accepted: Vec<_> = self.duraton.accepted().iter().map(Request::offset).collect();
        assert_eq!(accepted, every_other(0), "accepted");
        let number = |value: Vec<u8>| String::from_utf8(value).unwrap().parse::<i64>().unwrap();
        let copied: Vec<_> =
            self.poison.read(0).into_iter().map(|copy| number(copy.value.unwrap())).collect();
        assert_eq!(copied, every_other(1), "copied");
    }
}

impl Deref for Trial {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}
