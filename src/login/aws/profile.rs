//! AWS's shared `config` and `credentials` files, and the program that a profile may name.

use std::collections::BTreeMap;
use std::io::{Read, read_to_string};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use ini::{Ini, ParseOption};

use super::service::{Credentials, FIELDS, failure, variable};
use crate::config::{Secret, read_text};
use crate::http::MAX_ANSWER_BYTES;
use crate::threads::spawn;
use crate::verdict::Failure;

pub(super) const DEFAULT: &str = "default";

const PROCESS_TIMEOUT: Duration = Duration::from_secs(60);

/// The profile that the environment chooses.
pub(super) fn named() -> Option<String> {
    variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"))
}

/// No `Debug`: they hold keys.
pub(super) struct Profiles {
    profiles: BTreeMap<String, BTreeMap<String, String>>,
    /// Where they were looked for, for a message.
    pub files: String,
}

impl Profiles {
    /// A file that is not there has none.
    pub fn read() -> Result<Self, String> {
        let (mut profiles, mut files) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
        for (name, file) in
            [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
        {
            let path = variable(name).unwrap_or_else(|| format!("~/.aws/{file}"));
            let path = match path.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((rest, home)) => home.join(rest),
                None => PathBuf::from(path),
            };
            files.push(path.display().to_string());
            // A home that is shut to a service is as good as none. A file that was named is not.
            if !path.try_exists().unwrap_or(variable(name).is_some()) {
                continue;
            }
            let ini = parse(&read_text(&path)?).ok_or_else(|| {
                format!(
                    "{} is not an AWS {file} file; write [NAME] and KEY = VALUE lines",
                    path.display()
                )
            })?;
            for (section, properties) in &ini {
                let name = match (file, section.unwrap_or_default()) {
                    ("credentials", name) | (_, name @ DEFAULT) => name,
                    (_, section) => match section.split_once([' ', '\t']) {
                        Some(("profile", name)) => name.trim().trim_matches('"'),
                        _ => continue,
                    },
                };
                let pairs =
                    properties.iter().map(|(key, value)| (key.to_lowercase(), value.into()));
                profiles.entry(name.to_owned()).or_default().extend(pairs);
            }
        }
        Ok(Self { profiles, files: files.join(" or ") })
    }

    pub fn has(&self, profile: &str) -> bool {
        self.profiles.contains_key(profile)
    }

    pub fn get(&self, profile: &str, key: &str) -> Option<String> {
        self.profiles.get(profile)?.get(key).filter(|value| !value.is_empty()).cloned()
    }
}

fn parse(text: &str) -> Option<Ini> {
    let literal = ParseOption { enabled_quote: false, enabled_escape: false, ..Default::default() };
    // The parser takes an indented comment for the start of a key.
    let lines = Vec::from_iter(text.lines().map(str::trim));
    let ini = Ini::load_from_str_opt(&lines.join("\n"), literal).ok()?;
    // It also joins a stray line to the next key, which would then go unnoticed.
    let is_sound = ini.iter().all(|(section, properties)| {
        section.into_iter().chain(properties.iter().map(|it| it.0)).all(|it| !it.contains('\n'))
    });
    is_sound.then_some(ini)
}

/// Runs a `credential_process`, with no shell. Its arguments and its output may be secrets.
pub(super) fn run(line: &Secret) -> Result<Credentials, Failure> {
    let words = shlex::split(line.expose()).unwrap_or_default();
    let Some((program, arguments)) = words.split_first() else {
        return Err(failure("the profile's credential_process is no command", "check its quotes"));
    };
    let failed = |why: &str| {
        failure(format!("the credential_process {program} {why}"), "run it by hand, as this user")
    };
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| failed(&format!("can't start: {error}")))?;
    let (stdout, (tell, told)) = (child.stdout.take(), crossbeam_channel::bounded(1));
    _ = spawn("aws-process", move || {
        _ = tell.send(stdout.and_then(|it| read_to_string(it.take(MAX_ANSWER_BYTES)).ok()));
    });
    let deadline = Instant::now() + PROCESS_TIMEOUT;
    let output = told.recv_deadline(deadline).ok().flatten();
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(10));
    }
    let why = match child.try_wait() {
        Ok(Some(status)) if status.success() => {
            return Credentials::of_json(FIELDS, &output.unwrap_or_default())
                .map_err(|it| failed(&it));
        }
        Ok(Some(status)) => format!("ended with {status}"),
        _ => {
            _ = child.kill().and_then(|()| child.wait());
            format!("did not end in {PROCESS_TIMEOUT:?}")
        }
    };
    Err(failed(&why))
}
