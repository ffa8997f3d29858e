//! `--max-consecutive-poison`, and the way past a halt.

use crate::support::{Answer, Launch, Scene, numbers, shared, side_by_side};

fn braked(scene: &Scene) -> Launch {
    scene.connector().args(["--max-consecutive-poison", "3"])
}

#[test]
fn the_third_refusal_in_a_row_halts_and_none_of_the_run_is_discarded() {
    side_by_side([false, true], |copying| {
        let (scene, poison) = (Scene::with(numbers(0..6)), shared().topic(1));
        scene.duraton.answer(|request| match request.offset() {
            0 => Answer::accept(),
            _ => Answer::status(422),
        });
        let launch = if copying { braked(&scene).poison_to(&poison) } else { braked(&scene) };
        let mut connector = launch.start();
        connector.expect_exit(3);

        assert_eq!(scene.duraton.offsets(), [0, 1, 2, 3]);
        let committed = if copying { 3 } else { 1 };
        assert_eq!(scene.committed(), Some(committed));
        let copies = poison.read(0);
        let copied = copies.iter().filter_map(|copy| copy.header_text("duraton.source.offset"));
        assert_eq!(Vec::from_iter(copied), if copying { vec!["1", "2"] } else { vec![] });
        connector.wait_log(&["error", "offset=3", &format!("from offset {committed} on")]);
        assert_eq!(connector.lines(&["duraton-kafka skip"]), [""; 0]);
        assert_eq!(connector.lines(&["poison record, discarded"]), [""; 0]);
    });
}

#[test]
fn a_halt_leaves_every_partitions_commit_at_the_runs_first_record() {
    side_by_side([("5", "10"), ("25", "10"), ("5", "never")], |(limit, hold_after)| {
        let partitions = if hold_after == "never" { 1 } else { 3 };
        let scene = Scene::new(partitions);
        (0..partitions).for_each(|partition| scene.topic.produce_to(partition, numbers(0..40)));
        scene.duraton.answer(|_| Answer::status(400));
        let flags = ["--max-consecutive-poison", limit, "--hold-after", hold_after];
        scene.connector().args(flags).start().expect_exit(3);
        assert!((0..partitions).all(|it| scene.group.committed(&scene.topic, it) == Some(0)));
    });
}

#[test]
fn an_accepted_record_resets_the_count_and_each_partition_has_its_own() {
    let scene = Scene::new(2);
    (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..8)));
    scene.duraton.answer(|request| match request.offset() % 3 {
        2 => Answer::accept(),
        _ => Answer::status(422),
    });
    braked(&scene).run_to_end();
    assert_eq!([0, 1].map(|p| scene.group.committed(&scene.topic, p)), [Some(8); 2]);
}

#[test]
fn a_halt_names_the_skip_that_steps_past_its_record() {
    let scene = Scene::new(2);
    scene.topic.produce_to(1, ["0", "not JSON", "2"]);
    let mut connector = scene.connector().args(["--on-poison", "halt"]).start();
    connector.expect_exit(3);
    connector.wait_log(&["error", &format!("skip {}:1:1 --execute", scene.topic.name)]);
}
