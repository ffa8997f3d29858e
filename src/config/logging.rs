//! Resolves what is logged, and in which form.

use super::Typed;
use super::findings::quoted;
use super::reader::Reader;
use super::settings::{LOG_FORMAT, QUIET, VERBOSE};
use super::values::{self, Parsed};

/// Always usable, even beside refusals, since those have to be written in some form too.
#[derive(Clone, Debug)]
pub struct Logging {
    pub json: bool,
    /// Valid directives, in the syntax of `RUST_LOG`.
    pub filter: String,
}

impl Logging {
    /// For when the other settings are not wanted.
    pub fn of(typed: &Typed) -> Self {
        logging(&mut Reader::new(typed))
    }
}

pub(super) fn logging(reader: &mut Reader) -> Logging {
    let json = reader.choice(&LOG_FORMAT, &[false, true]).unwrap_or(false);
    let verbosity: usize = reader.many(&VERBOSE, verbosity).into_iter().sum();
    let quiet = reader.switch(&QUIET);
    if quiet && verbosity > 0 && reader.layer(&QUIET) == reader.layer(&VERBOSE) {
        reader.refuse(format!("{VERBOSE} and {QUIET} contradict each other; keep one"));
    }
    let filter = match verbosity {
        0 if quiet => "warn".into(),
        0 => from_rust_log(reader),
        _ if quiet && reader.layer(&QUIET) > reader.layer(&VERBOSE) => "warn".into(),
        1 => "debug".into(),
        _ => "trace".into(),
    };
    Logging { json, filter }
}

fn verbosity(text: &str) -> Parsed<usize> {
    let times = text.parse::<u8>().map(usize::from);
    times.or_else(|_| values::switch(text).map(usize::from)).map_err(|_| "use 0, 1 or 2".into())
}

/// `RUST_LOG` is often set for another program, so it adds to our default, and a bad one is no
/// reason not to start.
fn from_rust_log(reader: &mut Reader) -> String {
    let Some(text) = reader.typed.rust_log.as_ref().map(|text| text.to_string_lossy()) else {
        return "info".into();
    };
    let filter = format!("info,{text}");
    if env_filter::Builder::new().try_parse(&filter).is_ok() {
        return filter;
    }
    reader.warn(format!(
        "the variable RUST_LOG is {}, which is ignored; use a level such as debug, or MODULE=LEVEL",
        quoted(&text)
    ));
    "info".into()
}
