//! A config file that a test writes, and writes again.

use std::fs;

use tempfile::NamedTempFile;

use super::Launch;

pub struct ConfigFile(NamedTempFile);

impl ConfigFile {
    /// `settings` is what goes under `duraton:`, as a map in braces.
    pub fn new(settings: &str) -> Self {
        let file = Self(NamedTempFile::new().unwrap());
        file.write(settings);
        file
    }

    pub fn write(&self, settings: &str) {
        self.write_whole(&format!("duraton: {settings}\n"));
    }

    pub fn write_whole(&self, text: &str) {
        fs::write(self.0.path(), text).unwrap();
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn given_to(&self, launch: Launch) -> Launch {
        launch.args(["-c", self.path()])
    }
}
