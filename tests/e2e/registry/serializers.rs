//! What Confluent's own serializers write arrives as the JSON that its writer meant, by way
//! of a real registry.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::apicurio::Apicurio;
use super::stand_in::{Registry, framed, reading};
use crate::check::{check, healthy};
use crate::support::{Python, Record, Scene, shared};

const PACKAGES: [&str; 2] = ["confluent-kafka[avro,json,protobuf]==2.16.1", "grpcio-tools==1.85.1"];
/// More digits than a double holds.
const TOTAL: &str = "-12345678901234567890.12";

#[test]
fn a_real_registry_serves_values_and_keys_in_each_format_and_disowns_other_ids() {
    let registry = Apicurio::start();
    expect_decoding(&registry.url(), "prefix");

    let scene = Scene::with([framed(9000), framed(u32::MAX)]);
    let astray = reading(&scene, &format!("{}/apis/ccompat", registry.origin));
    let mut connector = astray.start();
    connector.wait_log(&["did not give schema 9000", "HTTP 404"]);
    connector.stop();
    let poison = shared().topic(1);
    let launch = reading(&scene, &registry.url()).poison_to(&poison);
    launch.args(["--stall-warning", "200ms"]).run_to_end();
    let copies = poison.read(0);
    let reasons = copies.iter().filter_map(|copy| copy.header_text("duraton.error"));
    assert_eq!(reasons.filter(|reason| reason.contains("has no schema")).count(), 2);
    assert_eq!((scene.duraton.count(), scene.committed()), (0, Some(2)));

    let scene = healthy(scene);
    check(
        reading(&scene, &registry.url()),
        0,
        &[("schema registry", "ok", &[]), ("schemas", "ok", &[])],
    );
    check(reading(&scene, &registry.origin), 1, &[("schema registry", "fail", &["base of"])]);
}

/// Apicurio has no GUIDs.
#[test]
fn the_serializers_can_name_the_schema_in_a_header() {
    let registry = Registry::start();
    expect_decoding(&registry.http.url(), "header");
    assert!(registry.asked().iter().any(|path| path.starts_with("/schemas/guids/")));
}

fn expect_decoding(url: &str, place: &str) {
    let python = Python::with("serializers", &PACKAGES);
    let samples = python.run("registry/serialize.py", &[url, place]);
    let samples: BTreeMap<String, (String, BTreeMap<String, String>)> =
        serde_json::from_slice(&samples).unwrap();
    let decoded = |text: &String| BASE64_STANDARD.decode(text).unwrap();
    let with_headers = |record: Record, name: &str| {
        samples[name]
            .1
            .iter()
            .fold(record, |record, (key, value)| record.header(key, decoded(value)))
    };
    let bare = |name: &str| with_headers(Record::new(decoded(&samples[name].0)), name);
    let keyed = |kind| {
        let key = format!("{kind}-key");
        with_headers(bare(&format!("{kind}-value")).key(decoded(&samples[&key].0)), &key)
    };

    let avro = json!({
        "id": 9_007_199_254_740_993_u64,
        "note": "é\n",
        "coupon": null,
        "ship_to": {"city": "Oslo", "country": {"code": "NO"}},
        "state": "PAID",
        "counts": {"a": [-1, "two"]},
        "total": serde_json::from_str::<Value>(TOTAL).unwrap(),
        "day": "2024-02-29",
        "at": "2024-02-29T12:30:05.250Z",
        "trace": "0b9f5c1e-7a54-4c3b-9d2e-6f1a8b7c4d3e",
    });
    let line =
        json!({"sku": "tea", "unitPrice": {"currencyCode": "NOK", "cents": "9007199254740993"}});
    let protobuf = json!({
        "state": "PAID",
        "lines": [line],
        "placedAt": "2024-02-29T12:30:05.250Z",
        "heldFor": "1.500s",
        "coupon": "SPRING",
        "extra": {"gift": [true, null]},
        "counts": {"a": -1},
        "signature": "/wA=",
    });
    let plain = json!({"id": 9_007_199_254_740_993_u64, "customer": {"name": "Åse"}});
    let cases = [
        (keyed("avro"), json!("order-1"), avro),
        (keyed("compiled.protobuf"), json!({"id": "order-2"}), protobuf.clone()),
        (bare("compiled.nested-value"), json!(null), line.clone()),
        (keyed("protobuf"), json!({"id": "order-2"}), protobuf),
        (bare("nested-value"), json!(null), line),
        (keyed("compiled.empty"), json!({}), json!({})),
        (keyed("json"), json!(3), plain),
    ];

    let with_keys = |format| ["--key-format", format, "--transform", "[.key, .value]"];
    let runs =
        [("registry", &[][..]), ("registry", &with_keys("registry")), ("auto", &with_keys("auto"))];
    for (format, args) in runs {
        let scene = Scene::with(cases.iter().map(|(record, ..)| record.clone()));
        scene
            .connector()
            .args(["--value-format", format, "--schema-registry", url, "--on-poison", "halt"])
            .args(args)
            .run_to_end();
        let requests = scene.duraton.requests();
        assert_eq!(requests.len(), cases.len());
        assert!(requests[0].body.contains(&format!(r#""total":{TOTAL},"#)), "{}", requests[0].body);
        for (request, (_, key, value)) in requests.iter().zip(&cases) {
            let expected = if args.is_empty() { value.clone() } else { json!([key, value]) };
            assert_eq!(request.json()["data"], expected);
        }
    }
}
