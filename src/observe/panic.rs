//! Ends the process when any thread panics, since one that died quietly would stall for ever.

use std::time::Duration;
use std::{panic, process, thread};

use log::Level;

use super::logger::{format, report};

/// How long the last line may wait for a stderr that nobody reads.
const LAST_WORDS: Duration = Duration::from_millis(500);

pub fn exit_on_panic() {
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
    // Without the timer the line is still worth the risk of blocking.
    let _ = thread::Builder::new().spawn(|| {
        thread::sleep(LAST_WORDS);
        process::exit(1);
    });
    report(format(), Level::Error, message);
    process::exit(1);
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, thread};

    use crate::observe::{Format, start_logger};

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
}
