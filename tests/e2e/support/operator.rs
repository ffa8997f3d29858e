//! Somebody who calls a running connector's listener, by hand or with the commands.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use super::{Connector, Launch, PATIENCE, wait_for};

pub struct Operator {
    pub port: u16,
}

#[derive(Debug)]
pub struct Said {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Said {
    #[track_caller]
    pub fn expect(self, code: i32, words: &str) -> String {
        let text = if code == 0 { &self.stdout } else { &self.stderr };
        assert!(self.code == Some(code) && text.contains(words), "no {words:?} in {self:?}");
        self.stdout
    }
}

impl Operator {
    /// Starts a connector that listens on a free port of loopback.
    pub fn start(launch: &Launch) -> (Connector, Self) {
        Self::start_on(launch, "127.0.0.1:0")
    }

    pub fn start_on(launch: &Launch, address: &str) -> (Connector, Self) {
        let connector = launch.clone().args(["--listen", address]).start();
        let line = connector.wait_log(&["listening on"]);
        let port = line.rsplit(':').next().unwrap().parse().unwrap();
        (connector, Self { port })
    }

    pub fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// `request` is a method and a target, and each header is a whole line. Gives status and body.
    pub fn ask(&self, request: &str, headers: &[&str]) -> (u16, String) {
        let (mut socket, mut answer) = (self.connect(), String::new());
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        socket.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n").as_bytes()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn code(&self, request: &str) -> u16 {
        self.ask(request, &[]).0
    }

    /// With no environment, and the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"));
        command.env_clear().envs(super::NO_AWS).env("DURATON_KAFKA_LISTEN", self.port.to_string());
        command.args(line.split(' '));
        command
    }

    pub fn run(&self, line: &str) -> Said {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Said {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn partitions(&self) -> Vec<Value> {
        let status: Value = serde_json::from_str(&self.ask("GET /status", &[]).1).unwrap();
        status["partitions"].as_array().unwrap().clone()
    }

    /// The first entry of `/status` that is of this topic.
    pub fn status_of(&self, topic: &str) -> Value {
        self.partitions().into_iter().find(|entry| entry["topic"] == topic).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_status(&self, what: &str, holds: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        wait_for(what, || Some(self.partitions()).filter(|all| !all.is_empty() && holds(all)))
    }
}
