//! `import connect`: what it makes of a sink, and whether the connector takes that.

mod guards;
mod settings;
mod transforms;

use std::io::Write;

use regex::Regex;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::preview::preview;
use crate::process::{Ran, bare, run};

const AIVEN: &str = "io.aiven.kafka.connect.http.HttpSinkConnector";

const CONFLUENT: &str = "connector.class=io.confluent.connect.http.HttpSinkConnector
name=orders
topics=orders
http.api.url=https://duraton.invalid/events
value.converter=org.apache.kafka.connect.json.JsonConverter
value.converter.schemas.enable=false
";

const SMT: &str = "org.apache.kafka.connect.transforms";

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

/// Of two lines with one key, the later counts.
fn confluent(more: &str) -> Imported {
    import(&format!("{CONFLUENT}{}", more.replace("SMT", SMT)), None)
}

fn aiven(more: &str) -> Imported {
    let own = format!("connector.class={AIVEN}\nhttp.api.url=\nhttp.url=https://duraton.invalid\n");
    confluent(&(own + more))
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

    /// `check --offline`, with a value for each variable that stderr asks for.
    fn check(&self, yaml: &str) -> Ran {
        let (file, mut check) = (Self::save(&yaml), bare());
        for found in Regex::new(r"set the variable (\w+)").unwrap().captures_iter(&self.stderr) {
            let is_url = found[1].ends_with("_URL");
            check.env(&found[1], if is_url { "https://other.invalid" } else { "a:b" });
        }
        run(check.args(["check", "--offline", "-c"]).arg(file.path()))
    }

    /// Each of `lines` is in the file, whatever its indent.
    #[track_caller]
    fn has(&self, lines: &[&str]) -> &Self {
        for line in lines {
            assert!(self.yaml.lines().any(|it| it.trim() == *line), "no {line} in\n{}", self.yaml);
        }
        self
    }

    #[track_caller]
    fn is_accepted(&self) {
        let ran = self.check(&self.yaml);
        assert!(self.unresolved().is_empty() && ran.code == Some(0), "{}\n{ran:#?}", self.yaml);
    }

    /// For each record the body, or else the outcome.
    #[track_caller]
    fn results(&self, input: &str) -> Vec<Value> {
        let file = Self::save(&self.resolved());
        let ran = preview(&["--json", "-c", file.path().to_str().unwrap()], input);
        assert_eq!(ran.code, Some(0), "{}\n{ran:#?}", self.yaml);
        let brief = |line: Value| line.get("body").unwrap_or(&line["outcome"]).clone();
        ran.stdout.lines().map(|line| brief(line.parse().unwrap())).collect()
    }
}
