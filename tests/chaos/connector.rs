//! One life of a connector process. Its log is a file, which is also evidence.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::history::Member;
use crate::support::{PATIENCE, poll, signal, spawn_tied};

pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// The contract's second, and half of one for the kernel to run the process and take it down.
const EXIT_GRACE: Duration = Duration::from_millis(1_500);

pub struct Connector {
    pub member: Member,
    child: Child,
}

impl Connector {
    pub fn start(member: Member, mut command: Command, log: &Log) -> Self {
        let file = File::create(&log.0).unwrap();
        command.env_clear().stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        // Ctrl-C is for the driver, whose end is theirs too.
        command.process_group(0);
        // The driver's Kafka clients hold files that a child would inherit, and count as its own.
        // SAFETY: a bare system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
                Ok(())
            });
        }
        let child = spawn_tied(command);
        // From its first line on it handles signals.
        poll(PATIENCE, || (log.len() > 0).then_some(()));
        Self { member, child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn ensure_running(&mut self) -> Result<(), String> {
        match self.child.try_wait().unwrap() {
            Some(status) => Err(format!("member {} ended unasked, with {status}", self.member)),
            None => Ok(()),
        }
    }

    pub fn kill(&mut self) -> Result<(), String> {
        self.ensure_running()?;
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        Ok(())
    }

    /// Sends SIGTERM, and returns how long the process took to go.
    pub fn stop(&mut self) -> Result<Duration, String> {
        const STEP: Duration = Duration::from_millis(10);
        self.ensure_running()?;
        let began = Instant::now();
        signal(self.pid(), libc::SIGTERM);
        // Sleeps are counted and not timed: a busy machine stretches them as it does the stop.
        for _ in 0..(SHUTDOWN_TIMEOUT + EXIT_GRACE).as_millis() / STEP.as_millis() {
            thread::sleep(STEP);
            match self.child.try_wait().unwrap() {
                Some(status) if status.success() => return Ok(began.elapsed()),
                Some(status) => {
                    return Err(format!("member {} met SIGTERM with {status}", self.member));
                }
                None => {}
            }
        }
        self.kill()?;
        Err(format!("member {} still ran {:.1?} after SIGTERM", self.member, began.elapsed()))
    }
}

pub struct Log(pub PathBuf);

impl Log {
    pub fn len(&self) -> u64 {
        fs::metadata(&self.0).map_or(0, |file| file.len())
    }

    pub fn since(&self, length: u64) -> String {
        let (mut file, mut bytes) = (File::open(&self.0).unwrap(), vec![]);
        file.seek(SeekFrom::Start(length)).and_then(|_| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }
}
