//! Writes the log to stderr, with a cap on the HTTP libraries, and the last line of a process that has
//! to end.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;
use std::{panic, thread};

use crossbeam_channel::{Sender, bounded};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use log::{Level, Log, Metadata, Record};

use super::line::{Format, escaped, render};
use crate::ffi;

/// Below `warn` these print URLs, headers and raw bytes. `ureq` covers `ureq_proto` too.
const CAPPED: [&str; 2] = ["ureq", "rustls"];

static FORMAT: OnceLock<Format> = OnceLock::new();

static GROUP: OnceLock<String> = OnceLock::new();

static PROGRESS: OnceLock<ProgressBar> = OnceLock::new();

/// Whether stderr refused the last line that had to be written.
static FAILING: AtomicBool = AtomicBool::new(false);

/// The cap sits outside env_logger, where the most specific directive would win over it.
struct Capped(env_logger::Logger);

impl Capped {
    fn new(format: Format, filter: &str) -> Self {
        let mut builder = env_logger::Builder::new();
        builder
            .parse_filters(filter)
            .format(move |out, record| out.write_all(rendered(format, record).as_bytes()));
        Self(builder.build())
    }
}

impl Log for Capped {
    fn enabled(&self, metadata: &Metadata) -> bool {
        let capped = CAPPED.iter().any(|name| metadata.target().starts_with(name));
        // The crate's one error is for dropping a consumer that is already closed. What librdkafka
        // has to say comes through `kafka`.
        let muted = metadata.target().starts_with("rdkafka") && metadata.level() == Level::Error;
        !muted && (!capped || metadata.level() <= Level::Warn) && self.0.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            above_progress(|| self.0.log(record));
        }
    }

    fn flush(&self) {}
}

/// `filter` holds valid `RUST_LOG` directives. Only the first call has an effect.
pub fn start_logger(format: Format, filter: &str) {
    let logger = Capped::new(format, filter);
    let level = logger.0.filter();
    if log::set_logger(Box::leak(Box::new(logger))).is_ok() {
        log::set_max_level(level);
        FORMAT.get_or_init(|| format);
    }
}

/// Puts the consumer group on every JSON line from now on. A process has only one.
pub fn name_group(group: &str) {
    GROUP.get_or_init(|| group.into());
}

fn rendered(format: Format, record: &Record) -> String {
    render(format, Timestamp::now(), GROUP.get().map(String::as_str), record)
}

/// The form that the log has, or text before there is one.
fn format() -> Format {
    FORMAT.get().copied().unwrap_or(Format::Text)
}

/// Writes a line that no filter may hide, because it says why the process ends.
pub fn report(format: Format, level: Level, event: &str, message: &str) {
    let line = match (format, FORMAT.get()) {
        // With no log around it, this is an answer to someone at a shell.
        (Format::Text, None) => {
            let label = if level == Level::Error { "error" } else { "warning" };
            format!("{label}: {}\n", escaped(message))
        }
        _ => {
            let (mut record, fields) = (Record::builder(), [("event", event)]);
            record.level(level).key_values(&fields);
            rendered(format, &record.args(format_args!("{message}")).build())
        }
    };
    // There is nowhere left to say that stderr has closed.
    let _ = above_progress(|| io::stderr().write_all(line.as_bytes()));
}

/// Writes a line that stands for a record, whatever the filter. env_logger would swallow the error.
pub fn write_unfiltered(record: &Record) -> io::Result<()> {
    // A full disk may have taken only the start of the line before.
    let fresh_line = if is_log_failing() { "\n" } else { "" };
    let line = fresh_line.to_owned() + &rendered(format(), record);
    let written = above_progress(|| io::stderr().write_all(line.as_bytes()));
    FAILING.store(written.is_err(), Ordering::Relaxed);
    written
}

pub fn is_log_failing() -> bool {
    FAILING.load(Ordering::Relaxed)
}

/// The process's one progress bar, which stays below the log. It is drawn only on a terminal.
pub fn progress() -> &'static ProgressBar {
    PROGRESS.get_or_init(ProgressBar::no_length)
}

/// The progress bar, drawn by this template of indicatif's.
pub fn progress_as(template: &str) -> &'static ProgressBar {
    if let Ok(style) = ProgressStyle::with_template(template) {
        progress().set_style(style.progress_chars("#-"));
    }
    progress()
}

fn above_progress<T>(write: impl FnOnce() -> T) -> T {
    match PROGRESS.get().filter(|bar| !bar.is_hidden()) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// How long the last line may wait for a stderr that nobody reads.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Takes an exit status, and ends the process with it after [`LAST_WORDS`].
static EXIT_TIMER: LazyLock<Sender<u8>> = LazyLock::new(|| {
    let (start, started) = bounded::<u8>(1);
    _ = crate::threads::spawn("exit-timer", move || {
        if let Ok(status) = started.recv() {
            thread::sleep(LAST_WORDS);
            ffi::exit(status);
        }
    });
    start
});

/// Ends the process when any thread panics, since one that died quietly would stall for ever.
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
    exit_after(1, || report(format(), Level::Error, "failed", message))
}

/// Ends the process once `log` returns, or soon after if it blocks.
pub fn exit_after(status: u8, log: impl FnOnce()) -> ! {
    _ = EXIT_TIMER.try_send(status);
    log();
    ffi::exit(status);
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;

    #[test]
    fn no_directive_lifts_the_cap_on_the_http_libraries() {
        for target in ["ureq", "ureq::run", "ureq_proto::util", "rustls::client::hs"] {
            let logger = Capped::new(Format::Text, &format!("trace,{target}=trace"));
            let enabled = |target, level| {
                logger.enabled(&Metadata::builder().target(target).level(level).build())
            };
            assert!(!enabled(target, Level::Info), "{target}");
            assert!(enabled(target, Level::Warn), "{target}");
            assert!(enabled("duraton_kafka::duraton", Level::Trace));
        }
    }

    /// No input makes the binary panic, so the test runs itself again as the process that does.
    #[test]
    fn a_panic_in_any_thread_logs_one_line_and_exits_1() {
        const CHILD: &str = "PANIC_TEST_CHILD";
        if env::var_os(CHILD).is_some() {
            exit_on_panic();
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
            exit_on_panic();
            panic!("{}", "more than a pipe holds ".repeat(100_000));
        }
        let (_unread, pipe) = std::io::pipe().unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["a_panic_exits_1_while", "--nocapture"]).env(CHILD, "1");
        let mut child = child.stdout(std::process::Stdio::null()).stderr(pipe).spawn().unwrap();
        let (tell, told) = crossbeam_channel::bounded(1);
        thread::spawn(move || tell.send(child.wait().unwrap().code()));
        assert_eq!(told.recv_timeout(Duration::from_secs(60)), Ok(Some(1)));
    }
}
