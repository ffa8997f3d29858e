//! Kafka 3, and the old record format that only it takes.

use kafka::producer::{Producer, Record as OldRecord};

use crate::support::{Answer, BrokerSpec, KAFKA_3, Scene};

#[test]
fn kafka_3_delivers_and_a_record_with_no_timestamp_is_copied() {
    let broker = BrokerSpec::new(KAFKA_3).start();
    let (scene, poison) = (Scene::on(broker.topic(1)), broker.topic(1));
    let mut old = Producer::from_hosts(vec![broker.address().into()]).create().unwrap();
    for value in ["0", "1"] {
        old.send(&OldRecord::from_key_value(&scene.topic.name, "key", value)).unwrap();
    }
    scene.topic.produce(["2"]);
    assert_eq!(scene.topic.read(0)[1].timestamp, None);

    scene.duraton.answer_offset(1, Answer::status(400));
    scene.connector().poison_to(&poison).run_to_end();

    let data: Vec<_> =
        scene.duraton.requests().iter().map(|request| request.json()["data"].take()).collect();
    assert_eq!(data, [0, 1, 2]);
    assert_eq!(scene.committed(), Some(3));
    let [copy] = &poison.read(0)[..] else { panic!("not one copy") };
    assert_eq!((copy.key.as_deref(), copy.value.as_deref()), (Some(&b"key"[..]), Some(&b"1"[..])));
    assert_eq!(copy.header_text("duraton.source.timestamp"), Some("-1"));
    assert!(copy.timestamp > Some(0));
}
