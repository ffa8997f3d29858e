//! Holds the engine to its ports, without which the simulation would not be running all of it.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.file_stem().unwrap() != "tests");
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn the_engine_reaches_the_world_only_through_its_ports() {
    let forbidden = Regex::new(concat!(
        r"crate::(admin|cli|config|duraton|kafka|login|shaper)\b|\b(rdkafka|ureq)::",
        r"|Instant::now|\.elapsed\(\)|\bthread::|threads::(spawn|lock)|rand::rng\b|Condvar",
        r"|\.(recv|recv_timeout|recv_deadline|lock)\(",
    ));
    let forbidden = forbidden.unwrap();
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine"));
    assert!(files.len() > 10);
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap();
        assert_eq!(forbidden.find(code).map(|it| it.as_str()), None, "{}", file.display());
    }
}
