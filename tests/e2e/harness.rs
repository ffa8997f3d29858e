//! The helpers themselves, where a fault in one would let other tests pass without cause.

use crate::support::{Record, Scene};

#[test]
fn records_and_offsets_read_back_exactly() {
    let scene = Scene::new(1);
    let records = [
        Record::new("").key("").header(b"\xff", "1").null_header("b").header("c", "").timestamp(7),
        Record::tombstone().timestamp(8),
    ];
    scene.topic.produce(records.clone());
    scene.topic.transactional_writer().abort(0, ["aborted"]);
    assert_eq!(scene.topic.read(0), records);

    scene.topic.delete_records_below(0, 1);
    assert_eq!(scene.topic.read(0), records[1..]);

    assert_eq!(scene.committed(), None);
    scene.group.commit(&scene.topic, 0, 2);
    assert_eq!(scene.committed(), Some(2));

    scene.topic.grow_to(2);
    scene.topic.produce_to(1, ["1"]);
    scene.topic.delete();
    scene.topic.create(2, &[]);
    assert_eq!(scene.topic.end(1), 0);
}
