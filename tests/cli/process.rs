//! Runs the binary in an environment of the test's own, and judges what it printed.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

pub const PATIENCE: Duration = Duration::from_secs(30);

/// Takes connections and never answers. It stands in for both the broker and Duraton, so that not
/// even a refusal that has stopped working can reach a real service at a default address.
pub static SILENT: LazyLock<String> = LazyLock::new(|| {
    let listener = Box::leak(Box::new(TcpListener::bind("127.0.0.1:0").unwrap()));
    listener.local_addr().unwrap().to_string()
});

pub fn bare() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"));
    command.env_clear().stdin(Stdio::null());
    // Nor can any reach AWS, this machine's metadata service or its user's profiles.
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("AWS_ENDPOINT_URL", format!("http://{}", *SILENT));
    let files = ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KRB5_CONFIG"];
    command.envs(files.map(|name| (name, "/dev/null")));
    command
}

/// Reads `line` as a shell would without quotes: leading `NAME=value` words are variables.
pub fn command(line: &str) -> Command {
    let mut command = bare();
    command
        .env("DURATON_KAFKA_BROKERS", &*SILENT)
        .env("DURATON_URL", format!("http://{}", *SILENT));
    let mut words = line.split(' ').filter(|word| !word.is_empty()).peekable();
    while let Some(word) = words.next_if(|word| word.starts_with(char::is_uppercase)) {
        let (name, value) = word.split_once('=').unwrap();
        command.env(name, value);
    }
    command.args(words);
    command
}

#[derive(Debug)]
pub struct Ran {
    #[expect(dead_code, reason = "a failure prints it")]
    command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Ran {
    run_until(command, |_| false)
}

/// Runs until the process ends, or kills it once its log satisfies `enough`.
pub fn run_until(command: &mut Command, enough: impl Fn(&str) -> bool) -> Ran {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (out, err) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
    let stdout = thread::spawn(|| std::io::read_to_string(out).unwrap());
    let (sender, lines) = crossbeam_channel::unbounded();
    thread::spawn(move || BufReader::new(err).lines().try_for_each(|l| sender.send(l.unwrap())));

    let deadline = std::time::Instant::now() + PATIENCE;
    let mut stderr = String::new();
    let timed_out = loop {
        match lines.recv_deadline(deadline) {
            Ok(line) => stderr += &(line + "\n"),
            Err(error) => break error == RecvTimeoutError::Timeout,
        }
        if enough(&stderr) {
            child.kill().unwrap();
        }
    };
    if timed_out {
        child.kill().unwrap();
    }
    let code = child.wait().unwrap().code();
    let ran = Ran { command: format!("{command:?}"), code, stdout: stdout.join().unwrap(), stderr };
    assert!(!timed_out, "still running: {ran:#?}");
    ran
}

impl Ran {
    /// Exit 2, and a single error, which has every one of `words`.
    #[track_caller]
    pub fn refused(&self, words: &[&str]) {
        let errors: Vec<_> = self.stderr.lines().filter(|l| l.starts_with("error: ")).collect();
        assert!(self.code == Some(2) && self.stdout.is_empty() && errors.len() == 1, "{self:#?}");
        for word in words {
            assert!(errors[0].contains(word), "no {word:?} in {self:#?}");
        }
    }
}

/// Each case is added to settings that are otherwise complete.
#[track_caller]
pub fn check_refusals(cases: &[(&str, &[&str])]) {
    for (line, words) in cases {
        run(&mut command(&format!("DURATON_KAFKA_GROUP=g DURATON_KAFKA_TOPICS=t {line}")))
            .refused(words);
    }
}
