//! Runs a program that the user has named to get credentials with.

use std::io::{self, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::http::MAX_ANSWER_BYTES;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Returns how it ended, and what it wrote to the stream that `connect` sets. An error reads on from
/// the program's name.
pub(super) fn run(
    mut command: Command,
    connect: fn(&mut Command, io::PipeWriter) -> &mut Command,
) -> Result<(ExitStatus, String), String> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let started = io::pipe().and_then(|(output, writer)| {
        rustix::io::ioctl_fionbio(&output, true)?;
        Ok((connect(&mut command, writer).spawn()?, output))
    });
    let (mut child, output) = started.map_err(|error| format!("can't start: {error}"))?;
    follow(&mut child, output).inspect_err(|_| _ = child.kill().and_then(|()| child.wait()))
}

/// Waits for the program and not for the pipe, which an agent that it has started may keep open.
fn follow(child: &mut Child, output: impl Read) -> Result<(ExitStatus, String), String> {
    let deadline = Instant::now() + TIMEOUT;
    let (mut output, mut bytes) = (output.take(MAX_ANSWER_BYTES), Vec::new());
    while Instant::now() < deadline {
        let status = child.try_wait().map_err(|error| format!("can't be waited for: {error}"))?;
        // It fails once the pipe is empty, and keeps what it has read.
        _ = output.read_to_end(&mut bytes);
        match status {
            _ if output.limit() == 0 => {
                return Err(format!("wrote {} KiB or more", MAX_ANSWER_BYTES >> 10));
            }
            Some(status) => return Ok((status, String::from_utf8_lossy(&bytes).into_owned())),
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
    Err(format!("did not end in {TIMEOUT:?}"))
}
