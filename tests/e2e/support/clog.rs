//! A connector whose log goes to a pipe that nobody reads.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::process::{Child, Command};
use std::thread;

use super::{Scene, spawn_tied, wait_until};

/// More than a pipe holds, whatever the size of a page.
const FILLING: u64 = 8 << 20;

/// The connector is killed when this is dropped.
pub struct Clog {
    pub child: Child,
    outlet: PipeReader,
    inlet: PipeWriter,
}

impl Clog {
    pub fn start(scene: &Scene, flags: &[&str]) -> Self {
        let (outlet, inlet) = io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"));
        command.args(["-b", scene.topic.cluster.address(), "--url", &scene.duraton.url()]);
        command.args(["-G", &scene.group.name, "-t", &scene.topic.name]).args(flags);
        command.env_clear().envs(super::NO_AWS).stderr(inlet.try_clone().unwrap());
        Self { child: spawn_tied(command), outlet, inlet }
    }

    /// From now on, each thread that logs blocks.
    pub fn fill(&self) {
        let mut inlet = self.inlet.try_clone().unwrap();
        thread::spawn(move || io::copy(&mut io::repeat(b'.').take(FILLING), &mut inlet));
        let fd = self.inlet.as_raw_fd();
        let mut writable = libc::pollfd { fd, events: libc::POLLOUT, revents: 0 };
        // SAFETY: the pointer is to one live pollfd.
        wait_until("the pipe to fill", || unsafe { libc::poll(&mut writable, 1, 0) } == 0);
    }

    pub fn drain(&self) {
        let mut outlet = self.outlet.try_clone().unwrap();
        thread::spawn(move || io::copy(&mut outlet, &mut io::sink()));
    }
}

impl Drop for Clog {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
