//! The real binary, as a child process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use duraton_kafka::config::settings;
use rlimit::Resource;
use serde_json::Value;

use super::wait::poll;
use super::{PATIENCE, Topic};

/// Keeps a process from AWS, from this machine's metadata service and from its user's profiles. A test
/// replaces those for which it has a stand-in.
pub const NO_AWS: [(&str, &str); 4] = [
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_ENDPOINT_URL", "nowhere"),
    ("AWS_CONFIG_FILE", "/dev/null"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
];

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: no memory is involved.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0, "signal {signal} to process {pid}");
}

/// Starts a process that, on Linux, dies with the test process.
pub fn spawn_tied(mut command: Command) -> Child {
    // The kernel ties a child to the thread that started it, so one thread that never ends starts them all.
    static PARENT: LazyLock<Sender<(Command, Sender<io::Result<Child>>)>> = LazyLock::new(|| {
        let (sender, orders) = bounded::<(Command, Sender<_>)>(0);
        thread::spawn(move || {
            orders.iter().for_each(|(mut command, back)| drop(back.send(command.spawn())))
        });
        sender
    });
    #[cfg(target_os = "linux")]
    // SAFETY: prctl is a bare system call, which is allowed between fork and exec.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
    let (back, child) = bounded(1);
    PARENT.send((command, back)).unwrap();
    child.recv().unwrap().unwrap()
}

/// A command line that can be started again and again. It inherits no environment, and always names
/// its brokers and URL, so that no test reaches whatever runs at the default addresses. An empty one
/// leaves that to a config file.
#[derive(Clone)]
pub struct Launch {
    brokers: String,
    url: String,
    args: Vec<OsString>,
    env: BTreeMap<String, OsString>,
    closed_output: bool,
    most_memory: Option<u64>,
    most_files: Option<u64>,
}

impl Launch {
    /// Retries are quick. That is set by variables, so a test's own flags win.
    pub fn new(brokers: &str, url: &str) -> Self {
        Self {
            brokers: brokers.into(),
            url: url.into(),
            args: vec![],
            env: BTreeMap::new(),
            closed_output: false,
            most_memory: None,
            most_files: None,
        }
        .env("DURATON_KAFKA_RETRY_MIN", "20ms")
        .env("DURATON_KAFKA_RETRY_MAX", "100ms")
    }

    pub fn url(self, url: &str) -> Self {
        Self { url: url.into(), ..self }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    /// For the classic protocol: a killed member is soon missed, and a rebalance soon noticed.
    pub fn short_session(self) -> Self {
        self.args(["-X", "session.timeout.ms=3000", "-X", "heartbeat.interval.ms=300"])
    }

    pub fn poison_to(self, topic: &Topic) -> Self {
        self.args(["--on-poison", "commit-and-produce", "--poison-topic", &topic.name])
    }

    /// Makes stdout and stderr a pipe that nobody reads any more.
    pub fn closed_output(self) -> Self {
        Self { closed_output: true, ..self }
    }

    /// Caps the heap and the threads' stacks together, as Linux counts `RLIMIT_DATA`.
    pub fn most_memory(self, bytes: u64) -> Self {
        Self { most_memory: Some(bytes), ..self }
    }

    /// Sets the hard limit on open files.
    pub fn most_files(self, count: u64) -> Self {
        Self { most_files: Some(count), ..self }
    }

    /// `E2E_BINARY` names another build to run, such as a vendored one.
    pub fn start(&self) -> Connector {
        let own = || env!("CARGO_BIN_EXE_duraton-kafka").into();
        let mut command = Command::new(std::env::var_os("E2E_BINARY").unwrap_or_else(own));
        let named = [["-b", &self.brokers], ["--url", &self.url]];
        let usual =
            named.into_iter().filter(|[_, it]| !it.is_empty()).flatten().map(OsString::from);
        let usual = Vec::from_iter(usual);
        command.args(last_of_each(&[&self.args[..], &usual].concat())).env_clear();
        command.envs(NO_AWS).envs(&self.env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if self.closed_output {
            let (_, writer) = io::pipe().unwrap();
            command.stdout(writer.try_clone().unwrap()).stderr(writer);
        }
        if let Some(bytes) = self.most_memory {
            let cap = move || {
                // It is also the size of each of librdkafka's threads' stacks.
                _ = Resource::STACK.set(8 << 20, 8 << 20);
                Resource::CORE.set(0, 0).and(Resource::DATA.set(bytes, bytes))
            };
            // SAFETY: these are bare system calls, which are allowed between fork and exec.
            unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, cap) };
        }
        if let Some(count) = self.most_files {
            let cap = move || Resource::NOFILE.set(count, count);
            // SAFETY: as above.
            unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, cap) };
        }
        let shown = format!("{command:?}");
        let mut child = spawn_tied(command);
        let (stdout, stderr) = (Capture::of(child.stdout.take()), Capture::of(child.stderr.take()));
        Connector { shown, child, stdout, stderr }
    }

    /// Runs with `--exit-at-end`, and expects exit 0.
    #[track_caller]
    pub fn run_to_end(&self) -> Connector {
        let mut connector = self.clone().args(["--exit-at-end"]).start();
        connector.expect_exit(0);
        connector
    }
}

/// A test may override a flag that its scene has set, where the connector would refuse the second.
fn last_of_each(args: &[OsString]) -> Vec<OsString> {
    let single = |arg: &OsString| {
        let mut all = settings::ALL.iter().filter(|setting| setting.takes_one_value());
        all.position(|setting| {
            let short = setting.short.map(|letter| format!("-{letter}"));
            *arg == *format!("--{}", setting.flag) || short.is_some_and(|short| *arg == *short)
        })
    };
    let (mut kept, mut rest) = (Vec::new(), args.iter());
    while let Some(arg) = rest.next() {
        match single(arg) {
            Some(flag) if rest.clone().any(|later| single(later) == Some(flag)) => _ = rest.next(),
            _ => kept.push(arg.clone()),
        }
    }
    kept
}

/// Killed when dropped. A failing test prints the command and both streams.
pub struct Connector {
    shown: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Connector {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The ids of the threads that have this name, oldest first.
    pub fn threads(&self, name: &str) -> Vec<libc::pid_t> {
        Self::threads_of(self.pid(), name)
    }

    pub fn threads_of(pid: u32, name: &str) -> Vec<libc::pid_t> {
        let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let named = tasks.filter(|task| {
            fs::read_to_string(task.path().join("comm")).is_ok_and(|it| it.trim_end() == name)
        });
        named.filter_map(|task| task.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn stdout(&self) -> String {
        self.stdout.text.lock().unwrap().clone()
    }

    /// Stderr so far, in whole lines; all of it once the exit has been waited for.
    pub fn log(&self) -> String {
        self.stderr.text.lock().unwrap().clone()
    }

    /// The log's lines that hold all of `words`, in any case of letters.
    pub fn lines(&self, words: &[&str]) -> Vec<String> {
        let holds = |line: &&str| {
            words.iter().all(|word| mentions(&line.to_lowercase(), &word.to_lowercase()))
        };
        self.log().lines().filter(holds).map(String::from).collect()
    }

    /// The log under `--log-format json`.
    pub fn json_log(&self) -> Vec<Value> {
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"));
        self.log().lines().map(parse).collect()
    }

    /// The entries of [`Self::json_log`] at one level.
    pub fn json_log_at(&self, level: &str) -> Vec<Value> {
        let at_level = |entry: &Value| entry["level"].as_str().unwrap().eq_ignore_ascii_case(level);
        self.json_log().into_iter().filter(at_level).collect()
    }

    /// The first line that holds all of `words`.
    #[track_caller]
    pub fn wait_log(&self, words: &[&str]) -> String {
        let line = poll(PATIENCE, || {
            let ended = self.stderr.reader.as_ref().is_none_or(JoinHandle::is_finished);
            let line = self.lines(words).into_iter().next();
            (ended || line.is_some()).then_some(line)
        });
        let Some(line) = line.flatten() else { panic!("no log line holds {words:?}") };
        line
    }

    pub fn signal(&self, number: i32) {
        signal(self.pid(), number);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait_exit(&mut self, limit: Duration) -> ExitStatus {
        let Some(status) = poll(limit, || self.child.try_wait().unwrap()) else {
            panic!("the connector still runs after {limit:?}")
        };
        self.drain();
        status
    }

    #[track_caller]
    pub fn expect_exit(&mut self, code: i32) {
        let status = self.wait_exit(PATIENCE);
        assert_eq!(status.code(), Some(code), "{status}");
    }

    /// Sends SIGTERM, and expects exit 0.
    #[track_caller]
    pub fn stop(&mut self) {
        assert!(self.is_running(), "the connector had already ended");
        self.signal(libc::SIGTERM);
        self.expect_exit(0);
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.drain();
    }

    fn drain(&mut self) {
        for reader in [self.stdout.reader.take(), self.stderr.reader.take()].into_iter().flatten() {
            let _ = reader.join();
        }
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.kill();
        // The test runner shows this only for a test that fails, which may be long after the drop.
        eprintln!("--- {}\n--- stdout\n{}--- stderr\n{}", self.shown, self.stdout(), self.log());
    }
}

/// `offset=1` is not found in `offset=12`, nor `503` in a port number.
fn mentions(line: &str, word: &str) -> bool {
    let digit = |c: char| c.is_ascii_digit();
    line.match_indices(word).any(|(at, _)| {
        let longer_before = word.starts_with(digit) && line[..at].ends_with(digit);
        let longer_after = word.ends_with(digit) && line[at + word.len()..].starts_with(digit);
        !longer_before && !longer_after
    })
}

struct Capture {
    text: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let text = Arc::<Mutex<String>>::default();
        let sink = text.clone();
        let reader = pipe.map(|pipe| {
            thread::spawn(move || {
                for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                    sink.lock().unwrap().extend([&String::from_utf8_lossy(&line), "\n"]);
                }
            })
        });
        Self { text, reader }
    }
}
