//! What the targets share: settings, a directory to stay in, and records.

use std::path::PathBuf;
use std::{env, fs};

use duraton_kafka::config::settings::{ADMIN_TOKEN, API_KEY};
use duraton_kafka::config::{Config, Needs, Resolution, Setting, Typed, resolve};
use duraton_kafka::event::{Outcome, Shape, Surroundings};
use duraton_kafka::record::{Header, Offset, Partition, Record};
use tempfile::TempDir;

/// Stands where a secret or a record's content does. No message may hold it.
pub const SECRET: &str = "Zq8Xw3Vk7";

pub const VARIABLES: [(&str, &str); 4] =
    [("A", "one"), ("EMPTY", ""), ("AGAIN", "${env:A}"), ("TOKEN", "T0k3n")];

/// librdkafka is not asked, since some of its properties load a library.
pub fn resolved(flags: &[(&Setting, &str)]) -> Resolution {
    let mut variables = Vec::from(VARIABLES.map(|(name, value)| (name.into(), value.into())));
    let (secret, plain): (Vec<_>, Vec<_>) = (flags.iter().copied())
        .partition(|(setting, _)| [ADMIN_TOKEN.flag, API_KEY.flag].contains(&setting.flag));
    variables.extend(secret.iter().map(|(setting, text)| (setting.variable().into(), text.into())));
    let mut typed = Typed::from_environment(variables);
    typed.needs = Needs::Nothing;
    plain.into_iter().for_each(|(setting, text)| typed.add_flag(setting, text));
    let resolution = resolve(&typed, |_, _| Ok(()));
    assert_eq!(resolution.config.is_some(), resolution.findings.refusals.is_empty());
    resolution
}

pub fn config(flags: &[(&Setting, &str)]) -> Config {
    let Resolution { config, findings, .. } = resolved(flags);
    config.unwrap_or_else(|| panic!("{findings:?}"))
}

/// All that might be logged of the settings.
#[track_caller]
pub fn expect_no_secret(resolution: &Resolution) {
    let said = format!("{:?} {:?}", resolution.findings, resolution.effective);
    assert!(!said.contains(SECRET), "a secret is shown in {said}");
}

/// A directory with a few files that an input may name. No name or content has a slash.
pub struct Sandbox {
    _parent: TempDir,
    path: PathBuf,
    /// No input can guess it, and so none reads itself in another format.
    input: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let parent = TempDir::new().unwrap();
        let path = parent.path().join("sandbox");
        fs::create_dir(&path).unwrap();
        let files = [
            ("word", " two\r\n"),
            ("empty", ""),
            ("pairs", "k=first\nblank=\nk = three\n"),
            ("ca.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"),
        ];
        files.iter().for_each(|(name, text)| fs::write(path.join(name), text).unwrap());
        Self { _parent: parent, path, input: format!("{:x}", rand::random::<u64>()) }
    }

    /// Relative paths start here while `work` runs. The targets take turns.
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        env::set_current_dir(&self.path).unwrap();
        let result = work();
        env::set_current_dir(env!("CARGO_MANIFEST_DIR")).unwrap();
        result
    }

    pub fn resolve_file(&self, setting: &Setting, content: &[u8]) -> Resolution {
        fs::write(self.path.join(&self.input), content).unwrap();
        self.within(|| resolved(&[(setting, &self.input)]))
    }
}

/// Whether a parser that is given `text` could name a file outside its [`Sandbox`]. That takes a
/// slash, and a setting or a reference that reads a file. JAAS can spell either in octal.
pub fn may_leave(text: &str) -> bool {
    let has_octal = text.as_bytes().windows(2).any(|two| matches!(two, [b'\\', b'0'..=b'7']));
    let plain = text.to_lowercase().replace('\\', "");
    has_octal || plain.contains('/') && (plain.contains("file") || plain.contains("location"))
}

pub fn event(shape: &Shape, value: &[u8]) -> Outcome {
    let record = Record {
        mark: None,
        partition: Partition::new("orders", 3),
        offset: Offset(41),
        timestamp: 1_700_000_000_000,
        key: Some(b"k1".into()),
        value: Some(value.into()),
    };
    let headers = || vec![Header { name: b"source".into(), value: Some(b"web".into()) }];
    let decode = |_, _: &[u8]| unreachable!("no format is registry");
    shape.event(
        &record,
        &Surroundings { headers: &headers, decode: &decode, before_heavy_work: &|| {} },
    )
}
