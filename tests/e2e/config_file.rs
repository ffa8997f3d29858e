//! A run whose settings come from a file.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::support::Scene;

#[test]
fn a_config_file_drives_a_run() {
    let (scene, dir) = (Scene::abc(), TempDir::new().unwrap());
    let path = dir.path().join("connector.yaml");
    let (group, topic) = (&scene.group.name, &scene.topic.name);
    let text = format!(
        "duraton:\n  group: ${{env:GROUP}}\n  topics: {topic}\n  apiKey: ${{file:secrets:key}}\n\
         kafka:\n  consumer:\n    client.id: from-a-file\n"
    );
    fs::write(&path, text).unwrap();
    fs::write(dir.path().join("secrets"), "key = key-1\n").unwrap();
    scene.bare_connector().env("GROUP", group).args([Path::new("-c"), &path]).run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
    assert_eq!(scene.duraton.requests()[0].header("authorization"), Some("Bearer key-1"));
    assert_eq!(scene.committed(), Some(3));
}
