//! The logger: env_logger on stderr, with our line format and a cap on the HTTP libraries.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use log::{Level, Log, Metadata, Record};

use super::line::{Format, escaped, render};

/// Below `warn` these print URLs, headers and raw bytes. `ureq` covers `ureq_proto` too.
const CAPPED: [&str; 2] = ["ureq", "rustls"];

static FORMAT: OnceLock<Format> = OnceLock::new();

/// Whether a terminal's last line may hold a [`footer`].
static FOOTER: AtomicBool = AtomicBool::new(false);

/// Whether stderr refused the last line that had to be written.
static FAILING: AtomicBool = AtomicBool::new(false);

const WIPE_LINE: &str = "\r\x1b[K";

/// The cap sits outside env_logger, where the most specific directive would win over it.
struct Capped(env_logger::Logger);

impl Capped {
    fn new(format: Format, filter: &str) -> Self {
        let mut builder = env_logger::Builder::new();
        builder.parse_filters(filter).format(move |out, record| {
            out.write_all(wipe_footer().as_bytes())?;
            out.write_all(render(format, Timestamp::now(), record).as_bytes())
        });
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
            self.0.log(record);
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

/// The form that the log has, or text before there is one.
pub(super) fn format() -> Format {
    FORMAT.get().copied().unwrap_or(Format::Text)
}

/// Writes a line that no filter may hide, because it says why the process ends.
pub fn report(format: Format, level: Level, message: &str) {
    let line = match (format, FORMAT.get()) {
        // With no log around it, this is an answer to someone at a shell.
        (Format::Text, None) => {
            let label = if level == Level::Error { "error" } else { "warning" };
            format!("{label}: {}\n", escaped(message))
        }
        _ => {
            let mut record = Record::builder();
            record.level(level);
            render(format, Timestamp::now(), &record.args(format_args!("{message}")).build())
        }
    };
    // There is nowhere left to say that stderr has closed.
    let _ = io::stderr().write_all([wipe_footer(), &line].concat().as_bytes());
}

/// Writes a line that stands for a record, whatever the filter. env_logger would swallow the error.
pub fn write_unfiltered(record: &Record) -> io::Result<()> {
    // A full disk may have taken only the start of the line before.
    let fresh_line = if is_log_failing() { "\n" } else { "" };
    let line = [fresh_line, wipe_footer(), &render(format(), Timestamp::now(), record)].concat();
    let written = io::stderr().write_all(line.as_bytes());
    FAILING.store(written.is_err(), Ordering::Relaxed);
    written
}

pub fn is_log_failing() -> bool {
    FAILING.load(Ordering::Relaxed)
}

/// On a terminal, shows `text` under the log, until the next log line or footer takes its place.
pub fn footer(text: &str) {
    if io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb") {
        FOOTER.store(true, Ordering::Relaxed);
        // Wrapping is off meanwhile, since only one line is ever wiped.
        let drawn = format!("{WIPE_LINE}\x1b[?7l{}\x1b[?7h", escaped(text));
        let _ = io::stderr().write_all(drawn.as_bytes());
    }
}

fn wipe_footer() -> &'static str {
    if FOOTER.load(Ordering::Relaxed) { WIPE_LINE } else { "" }
}

#[cfg(test)]
mod tests {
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
}
