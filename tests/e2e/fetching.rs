//! Logs that are not a plain run of records: transactions, compaction and damage.

use crate::support::{Damage, Record, Scene, shared, wait_until};

#[test]
fn gaps_from_compaction_and_an_aborted_transaction_are_stepped_over() {
    let config =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let scene = Scene::on(shared().topic_with(1, &config));
    let keyed = |key| Record::new("1").key(key);
    scene.topic.produce(["a", "b", "b"].map(keyed));
    scene.topic.transactional_writer().abort(0, ["aborted"; 11].map(keyed));
    wait_until("the abort marker", || scene.topic.end(0) == 15);
    scene.topic.produce([keyed("c")]);
    wait_until("compaction", || scene.topic.read(0).len() == 3);

    let _connector = scene.connector().start();
    scene.wait_committed(16);
    assert_eq!(scene.duraton.offsets(), [0, 2, 15]);
}

#[test]
fn only_committed_transactions_are_sent_and_the_commit_passes_their_markers() {
    let scene = Scene::new(1);
    let _connector = scene.connector().start();
    let writer = scene.topic.transactional_writer();
    writer.commit(0, ["0", "1"]);
    scene.wait_committed(3);

    writer.abort(0, ["3", "4"]);
    writer.commit(0, ["6"]);
    writer.abort(0, ["8"]);
    scene.wait_committed(10);
    assert_eq!(scene.duraton.offsets(), [0, 1, 6]);
}

#[test]
fn a_batch_with_a_bad_crc_is_a_stall_until_it_is_mended() {
    let scene = Scene::new(1);
    scene.topic.produce(["0"]);
    let damage = Damage::append(&scene.topic);
    scene.topic.produce(["2"]);

    let connector = scene.connector().args(["--stall-warning", "1s"]).start();
    connector.wait_log(&["crc", "partition=0", "offset=1"]);
    connector.wait_log(&["stalled", "partition=0", "offset=1"]);
    scene.wait_committed(1);
    assert_eq!(scene.duraton.offsets(), [0]);

    damage.mend();
    scene.wait_committed(3);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
    assert_eq!(scene.duraton.requests()[1].raw("data"), Some(Damage::VALUE));
}
