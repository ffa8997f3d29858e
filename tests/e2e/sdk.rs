//! Our requests beside those of Duraton's own Python SDK, which is the only reference for their format.

use serde_json::json;

use crate::support::{Duraton, Python, Record, Request, Scene};

const SDK: &str = "duraton==0.1.2";

#[test]
fn the_request_equals_the_one_that_the_sdk_sends() {
    let data = json!({"id": 7, "note": "é\n", "lines": [1.5, null, true]});
    let scene = Scene::with([Record::new(data.to_string()), Record::tombstone()]);
    let args = ["--app", "shop", "--event-name", "order.paid"];
    let routing = ["--session", r"s\(.offset)", "--target-app", "billing", "--runner", "r1"];
    let tags = ["--tag", r"at=\(.partition)", "--tag", r"none=\(.key)"];
    let launch = scene.connector().args(args).args(routing).args(tags);
    launch.env("DURATON_API_KEY", "key-1").run_to_end();

    let (reference, python) = (Duraton::start(), Python::with("sdk", &[SDK]));
    for (offset, data) in [Some(data), None].into_iter().enumerate() {
        let id = format!("{}:0:{offset}", scene.topic.name);
        let event = json!({
            "name": "order.paid", "app": "shop", "data": data, "dedupe_id": id, "runner": "r1",
            "target_app": "billing", "session": format!("s{offset}"), "tags": {"at": "0"},
        });
        python.run("sdk_send.py", &[&reference.url(), "key-1", &event.to_string()]);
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
