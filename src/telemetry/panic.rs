//! Ends the process when any thread panics, since one that died quietly would stall for ever.

use std::sync::LazyLock;
use std::time::Duration;
use std::{panic, process, thread};

use crossbeam_channel::{Sender, bounded};
use log::Level;

use super::logger::{format, report};

/// How long the last line may wait for a stderr that nobody reads.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Takes an exit status, and ends the process with it after [`LAST_WORDS`].
static EXIT_TIMER: LazyLock<Sender<u8>> = LazyLock::new(|| {
    let (start, started) = bounded::<u8>(1);
    _ = crate::threads::spawn("exit-timer", move || {
        if let Ok(status) = started.recv() {
            thread::sleep(LAST_WORDS);
            process::exit(status.into());
        }
    });
    start
});

pub fn exit_on_panic() {
    // Now, since a process that has to end may have no thread to spare.
    LazyLock::force(&EXIT_TIMER);
    panic::set_hook(Box::new(|info| {
        if crate::event::catches_panics() {
            return;
        }
        let message = format!(
            "thread '{}' panicked at {}: {}; this is a bug in duraton-kafka",
            thread::current().name().unwrap_or("unnamed"),
            info.location().map_or_else(|| "an unknown place".into(), ToString::to_string),
            info.payload_as_str().unwrap_or("no message"),
        );
        exit_with(&message);
    }));
}

/// Logs why, and ends the process with exit 1 whatever its other threads are doing.
pub fn exit_with(message: &str) -> ! {
    exit_after(1, || report(format(), Level::Error, message))
}

/// Ends the process once `log` returns, or soon after if it blocks.
pub fn exit_after(status: u8, log: impl FnOnce()) -> ! {
    _ = EXIT_TIMER.try_send(status);
    log();
    process::exit(status.into());
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, thread};

    use crate::telemetry::{Format, start_logger};

    /// No input makes the binary panic, so the test runs itself again as the process that does.
    #[test]
    fn a_panic_in_any_thread_logs_one_line_and_exits_1() {
        const CHILD: &str = "PANIC_TEST_CHILD";
        if env::var_os(CHILD).is_some() {
            super::exit_on_panic();
            start_logger(Format::Json, "off");
            let worker = thread::Builder::new().name("orders-3".into());
            let _ = worker.spawn(|| panic!("two\nlines")).unwrap().join();
            return;
        }
        let mut child = Command::new(env::current_exe().unwrap());
        let output =
            child.args(["a_panic_in_any_thread", "--nocapture"]).env(CHILD, "1").output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let line: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap();
        let message = line["message"].as_str().unwrap();
        assert!(message.contains("'orders-3'") && message.contains("two\nlines"), "{message}");
    }

    #[test]
    fn a_panic_exits_1_while_stderr_is_a_full_pipe() {
        const CHILD: &str = "FULL_PIPE_TEST_CHILD";
        if env::var_os(CHILD).is_some() {
            super::exit_on_panic();
            panic!("{}", "more than a pipe holds ".repeat(100_000));
        }
        let (_unread, pipe) = std::io::pipe().unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["a_panic_exits_1_while", "--nocapture"]).env(CHILD, "1");
        let mut child = child.stdout(std::process::Stdio::null()).stderr(pipe).spawn().unwrap();
        let (tell, told) = crossbeam_channel::bounded(1);
        thread::spawn(move || tell.send(child.wait().unwrap().code()));
        assert_eq!(told.recv_timeout(std::time::Duration::from_secs(60)), Ok(Some(1)));
    }
}
