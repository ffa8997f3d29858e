//! `import connect`: what it makes of a sink, and whether the connector takes that.

mod settings;
mod transforms;

use std::io::Write;

use regex::Regex;
use tempfile::NamedTempFile;

use crate::process::{Ran, bare, run};

const AIVEN: &str = "io.aiven.kafka.connect.http.HttpSinkConnector";

#[derive(Debug)]
struct Imported {
    yaml: String,
    stderr: String,
}

/// The sink comes on standard input.
fn try_import(sink: impl AsRef<[u8]>, worker: Option<&str>) -> Ran {
    let (sink, worker) = (Imported::save(&sink), worker.map(|text| Imported::save(&text)));
    let mut command = bare();
    command.args(["import", "connect", "-"]).stdin(sink.reopen().unwrap());
    worker.iter().for_each(|file| _ = command.arg("--worker").arg(file.path()));
    run(&mut command)
}

#[track_caller]
fn import(sink: &str, worker: Option<&str>) -> Imported {
    let ran = try_import(sink, worker);
    assert_eq!(ran.code, Some(0), "{ran:#?}");
    Imported { yaml: ran.stdout, stderr: ran.stderr }
}

impl Imported {
    fn save(text: &impl AsRef<[u8]>) -> NamedTempFile {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(text.as_ref()).unwrap();
        file
    }

    /// The setting that each item is about.
    fn unresolved(&self) -> Vec<&str> {
        let items = self.stderr.lines().filter_map(|it| it.strip_prefix("warning: unresolved: "));
        items.map(|item| item.split(": ").next().unwrap()).collect()
    }

    /// The file once a user has deleted the items.
    fn resolved(&self) -> String {
        Regex::new(r"(?m)^unresolved:\n(  .*\n)*").unwrap().replace(&self.yaml, "").into()
    }
}
