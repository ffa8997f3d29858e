//! AWS's shared `config` and `credentials` files, and the program that a profile may name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use super::service::{Credentials, FIELDS, failure, variable};
use crate::config::{Secret, read_text};
use crate::login::program;
use crate::verdict::Failure;

pub(super) const DEFAULT: &str = "default";
pub(super) const PROCESS: &str = "credential_process";

type Pairs = BTreeMap<String, String>;

/// The profile that the environment chooses.
pub(super) fn named() -> Option<String> {
    variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"))
}

/// No `Debug`: they hold keys.
pub(super) struct Profiles {
    profiles: BTreeMap<String, Pairs>,
    /// Where they were looked for, for a message.
    pub files: String,
}

impl Profiles {
    /// A file that is not there has none.
    pub fn read() -> Result<Self, String> {
        let (mut profiles, mut files) = (BTreeMap::<_, Pairs>::new(), Vec::new());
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
            let sections = parse(&read_text(&path)?).map_err(|line| {
                format!(
                    "{} is not an AWS {file} file, at line {line}; write [NAME] and KEY = VALUE lines",
                    path.display()
                )
            })?;
            for (section, pairs) in sections {
                let name = match (file, &*section) {
                    ("credentials", name) | (_, name @ DEFAULT) => name,
                    (_, section) => match section.split_once([' ', '\t']) {
                        Some(("profile", name)) => name.trim().trim_matches(['"', '\'']),
                        _ => continue,
                    },
                };
                profiles.entry(name.to_owned()).or_default().extend(pairs);
            }
        }
        Ok(Self { profiles, files: files.join(" or ") })
    }

    pub fn has(&self, profile: &str) -> bool {
        self.profiles.contains_key(profile)
    }

    pub fn get(&self, profile: &str, key: &str) -> Option<String> {
        let value = self.profiles.get(profile)?.get(key)?.trim();
        (!value.is_empty()).then(|| value.into())
    }
}

/// AWS's dialect, which INI libraries misread: a backslash is only a backslash, and a line that is
/// indented under a key belongs to that key's value. An error is the number of a line.
fn parse(text: &str) -> Result<Vec<(String, Pairs)>, usize> {
    let mut sections: Vec<(String, Pairs)> = Vec::new();
    // With its indentation.
    let mut last_key: Option<(usize, String)> = None;
    for (number, whole) in (1_usize..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            sections.push((name.trim().into(), Pairs::new()));
            last_key = None;
            continue;
        }
        let (_, pairs) = sections.last_mut().ok_or(number)?;
        let (key, value) = match &last_key {
            Some((outer, key)) if indent > *outer => (key.clone(), line),
            _ => {
                let (key, value) = line.split_once(['=', ':']).ok_or(number)?;
                let key = key.trim().to_lowercase();
                last_key = Some((indent, key.clone()));
                pairs.remove(&key);
                (key, value)
            }
        };
        // In a command, these may be a shell's.
        let comments = [" #", " ;", "\t#", "\t;"].iter().filter(|_| key != PROCESS);
        let end = comments.filter_map(|start| value.find(start)).min().unwrap_or(value.len());
        pairs.entry(key).or_default().extend([" ", value[..end].trim()]);
    }
    Ok(sections)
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
    command.args(arguments);
    match program::run(command, Command::stdout) {
        Ok((status, output)) if status.success() => Credentials::of_json(FIELDS, &output),
        Ok((status, _)) => Err(format!("ended with {status}")),
        Err(why) => Err(why),
    }
    .map_err(|why| failed(&why))
}
