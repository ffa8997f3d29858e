//! Our requests beside those of Duraton's own Python SDK, which is the only reference for their format.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::support::{Duraton, Record, Request, Scene};

const SDK: &str = "duraton==0.1.2";

#[track_caller]
fn run(command: &mut Command) {
    let hint = "this test needs Python 3.11 or later, with venv";
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; {hint}"));
    assert!(
        output.status.success(),
        "{command:?}: {}; {hint}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A Python that has the SDK, kept in the cache that `scripts/kafka` uses.
fn python() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let cache =
        cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache")).join("duraton-kafka");
    fs::create_dir_all(&cache).unwrap();
    let lock = File::create(cache.join("sdk.lock")).unwrap();
    lock.lock().unwrap();

    let venv = cache.join("sdk");
    let (python, installed) = (venv.join("bin/python"), venv.join(SDK));
    if !(python.exists() && installed.exists()) {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv));
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet", SDK]));
        File::create(installed).unwrap();
    }
    python
}

#[test]
fn the_request_equals_the_one_that_the_sdk_sends() {
    let data = json!({"id": 7, "note": "é\n", "lines": [1.5, null, true]});
    let scene = Scene::with([Record::new(data.to_string()), Record::tombstone()]);
    let args = ["--app", "shop", "--event-name", "order.paid"];
    let routing = ["--session", r"s\(.offset)", "--target-app", "billing", "--runner", "r1"];
    let tags = ["--tag", r"at=\(.partition)", "--tag", r"none=\(.key)"];
    let launch = scene.connector().args(args).args(routing).args(tags);
    launch.env("DURATON_API_KEY", "key-1").run_to_end();

    let (reference, python) = (Duraton::start(), python());
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/sdk_send.py");
    for (offset, data) in [Some(data), None].into_iter().enumerate() {
        let id = format!("{}:0:{offset}", scene.topic.name);
        let event = json!({
            "name": "order.paid", "app": "shop", "data": data, "dedupe_id": id, "runner": "r1",
            "target_app": "billing", "session": format!("s{offset}"), "tags": {"at": "0"},
        });
        run(Command::new(&python).env_clear().arg(&script).args([
            &reference.url(),
            "key-1",
            &event.to_string(),
        ]));
    }

    let essence = |request: &Request| {
        let headers = ["authorization", "content-type"].map(|name| request.header(name));
        let mut order: Vec<_> = request.json().as_object().unwrap().keys().cloned().collect();
        order.sort_by_key(|field| request.raw(field).map(str::as_ptr));
        json!([request.method, request.path, headers, request.json(), order])
    };
    let essences =
        |duraton: &Duraton| duraton.wait_requests(2).iter().map(essence).collect::<Vec<_>>();
    assert_eq!(essences(&scene.duraton), essences(&reference));
}
