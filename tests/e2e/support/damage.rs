//! A batch with a bad CRC. The broker serves a segment's bytes unchecked, so only readers notice.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::{Topic, first_segment};

pub struct Damage {
    segment: File,
    at: u64,
}

impl Damage {
    /// The value of the damaged record, once it is mended.
    pub const VALUE: &str = r#""damage me""#;

    /// Adds a damaged batch of one record to partition 0 of a topic on the shared broker.
    pub fn append(topic: &Topic) -> Self {
        topic.produce([Self::VALUE]);
        let (path, value) = (first_segment(&topic.name, 0), Self::VALUE.as_bytes());
        let at = fs::read(&path).unwrap().windows(value.len()).position(|bytes| bytes == value);
        let segment = File::options().write(true).open(path).unwrap();
        let damage = Self { segment, at: at.unwrap() as u64 };
        damage.segment.write_all_at(b"?", damage.at).unwrap();
        damage
    }

    pub fn fix(&self) {
        self.segment.write_all_at(Self::VALUE.as_bytes(), self.at).unwrap();
    }
}
