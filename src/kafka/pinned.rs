//! Has librdkafka load the certificates that were verified, and not whatever is on disk by now.

use std::fs::File;

use crate::config::{Properties, Secret, Snapshot};

/// In-memory copies of the files that `properties` name, which must be kept until the client is made.
/// Where the system has no such files, the properties are left naming those on disk.
pub(super) fn pin(snapshot: &Snapshot, properties: &mut Properties) -> Vec<File> {
    let pin = |(name, path): (&String, &mut Secret)| {
        let (file, copy) = in_memory(snapshot.file(name, path)?)?;
        *path = Secret::new(copy);
        Some(file)
    };
    properties.iter_mut().filter_map(pin).collect()
}

#[cfg(target_os = "linux")]
fn in_memory(bytes: &[u8]) -> Option<(File, String)> {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use rustix::fs::{MemfdFlags, memfd_create};

    let mut file = File::from(memfd_create("kafka-tls", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytes).ok()?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::open(&path).ok().map(|_| (file, path))
}

#[cfg(not(target_os = "linux"))]
fn in_memory(_: &[u8]) -> Option<(File, String)> {
    None
}
