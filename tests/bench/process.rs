//! A child process that cannot outlive the driver, and what Linux knows about it.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::Result;

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Call it on the main thread: the child is killed when the calling thread ends.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        // SAFETY: prctl is a plain system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as u64) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            });
        }
        let child = command.spawn();
        let child = child.map_err(|error| format!("{:?}: {error}", command.get_program()))?;
        Ok(Self { child, log: log.into() })
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(self.blame(&format!("it ended with {status}")).into()),
            None => Ok(()),
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The fault, with the end of the process's output.
    pub fn blame(&self, fault: &str) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        format!("{fault}\n{}", lines[lines.len().saturating_sub(20)..].join("\n"))
    }

    /// User and system time of all its threads. `/proc` would round it to 10 ms.
    pub fn cpu(&self) -> Result<Duration> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both pointers are to live locals of the right types.
        let read = unsafe {
            libc::clock_getcpuclockid(self.child.id() as _, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        if !read {
            return Err(self.blame("its CPU time cannot be read").into());
        }
        Ok(Duration::new(time.tv_sec as _, time.tv_nsec as _))
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let line = line.ok_or_else(|| self.blame("it has ended"))?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
