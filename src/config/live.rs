//! A value that may come from a file, and so may change while the connector runs.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Secret, read_text};

/// The most that is read from a file of settings or secrets.
pub const MAX_FILE_BYTES: usize = 1024 * 1024;

type Reading = dyn Fn() -> Result<Secret, String> + Send + Sync;

#[derive(Clone)]
pub struct Live(Source);

#[derive(Clone)]
enum Source {
    Fixed(Secret),
    Read(Arc<Reading>),
}

impl Live {
    pub fn fixed(text: impl Into<String>) -> Self {
        Self(Source::Fixed(Secret::new(text)))
    }

    /// `read` gives the value as it is now, or a reason that names the file and holds no secret.
    pub fn new(read: impl Fn() -> Result<Secret, String> + Send + Sync + 'static) -> Self {
        Self(Source::Read(Arc::new(read)))
    }

    /// A file's whole text, trimmed. An empty file is an error: it is what a rewrite starts with.
    /// A pipe, as from `<(command)`, can be read only once, so it gives a fixed value.
    pub fn file(path: PathBuf) -> Result<Self, String> {
        let regular = path.is_file();
        let live = Self::new(move || match read_text(&path)?.trim() {
            "" => Err(format!("{} is empty", path.display())),
            text => Ok(Secret::new(text)),
        });
        let first = live.read()?;
        Ok(if regular { live } else { Self(Source::Fixed(first)) })
    }

    pub fn read(&self) -> Result<Secret, String> {
        match &self.0 {
            Source::Fixed(value) => Ok(value.clone()),
            Source::Read(read) => read(),
        }
    }

    pub fn is_fixed(&self) -> bool {
        matches!(self.0, Source::Fixed(_))
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// At most [`MAX_FILE_BYTES`]. The error names the file.
pub fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            format!("{} can't be read: {error}; check the path and its permissions", path.display())
        })?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("{} is over 1 MiB; check that it is the right file", path.display()));
    }
    Ok(bytes)
}
