//! Other people's programs, which are fetched once into the cache that `scripts/kafka` uses.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The cache's directory `name`, which `fill` has filled for this `version`.
pub fn fetched(name: &str, version: &str, fill: impl FnOnce(&Path)) -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let cache =
        cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache")).join("duraton-kafka");
    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();

    let dir = cache.join(name);
    let installed = dir.join("installed");
    if !fs::read_to_string(&installed).is_ok_and(|had| had == version) {
        _ = fs::remove_dir_all(&dir);
        fill(&dir);
        fs::write(installed, version).unwrap();
    }
    dir
}

/// What a command that must succeed printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> Vec<u8> {
    let hint = "scripts/test installs what the tests need";
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; {hint}"));
    let said = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}; {hint}", said.concat());
    output.stdout
}

pub struct Python(PathBuf);

impl Python {
    /// An environment called `name`, with these packages from PyPI.
    pub fn with(name: &str, requirements: &[&str]) -> Self {
        // An environment does not outlive an upgrade of the Python that made it.
        let base = String::from_utf8(output_of(Command::new("python3").arg("-V"))).unwrap();
        let venv = fetched(name, &(base + &requirements.join(" ")), |venv| {
            output_of(Command::new("python3").args(["-m", "venv"]).arg(venv));
            output_of(
                Command::new(venv.join("bin/pip")).args(["install", "-q"]).args(requirements),
            );
        });
        Self(venv.join("bin/python"))
    }

    /// Runs a script under `tests/e2e`, and returns what it printed.
    #[track_caller]
    pub fn run(&self, script: &str, args: &[&str]) -> Vec<u8> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e").join(script);
        output_of(Command::new(&self.0).env_clear().envs(super::NO_AWS).arg(script).args(args))
    }
}
