//! `--max-consecutive-poison`, and the way past a halt.

use crate::support::{Answer, Launch, Scene, numbers, shared, side_by_side};

fn braked(scene: &Scene) -> Launch {
    scene.connector().args(["--max-consecutive-poison", "3"])
}

#[test]
fn the_third_refusal_in_a_row_halts_and_is_not_set_aside() {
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
        assert_eq!(scene.committed(), Some(3));
        let copies = poison.read(0);
        let copied = copies.iter().filter_map(|copy| copy.header_text("duraton.source.offset"));
        assert_eq!(Vec::from_iter(copied), if copying { vec!["1", "2"] } else { vec![] });
        let reset = format!("offsets reset {}:0 --to 4", scene.topic.name);
        connector.wait_log(&["error", "offset=3", &reset]);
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
fn a_halt_names_the_reset_that_steps_past_its_record() {
    let scene = Scene::new(2);
    scene.topic.produce_to(1, ["0", "not JSON", "2"]);
    let mut connector = scene.connector().args(["--on-poison", "halt"]).start();
    connector.expect_exit(3);
    connector.wait_log(&["error", &format!("offsets reset {}:1 --to 2", scene.topic.name)]);
}
