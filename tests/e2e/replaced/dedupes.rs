//! What Duraton's answers show where Kafka shows nothing.

use super::{Deduping, values};
use crate::support::{Answer, Operator, Scene, wait_until};

const WARNING: [&str; 2] = ["warn", "answered deduped"];

#[test]
fn a_topic_made_again_while_the_connector_is_down_draws_a_warning_whose_remedy_works() {
    let scene = Deduping::new(1);
    scene.topic.produce(values("old", 0..50));
    scene.connector().run_to_end();
    scene.make_again(1);
    wait_until("Kafka to drop the commit", || scene.committed().is_none());
    scene.topic.produce(values("new", 0..60));

    let (mut connector, operator) = Operator::start(&scene.connector());
    scene.wait_committed(60);
    let counts = [("unexplained_dedupes_total", 50), ("accepted_total result=deduped", 50)];
    operator.scrape().expect(&counts);
    connector.stop();
    assert_eq!(connector.lines(&WARNING).len(), 1);
    connector.wait_log(&[WARNING[1], "made again", "reset", "--dedupe-prefix"]);

    scene.json("offsets reset --to earliest --execute");
    scene.connector().args(["--dedupe-prefix", "second-"]).run_to_end();
    scene.wait_started("new", 60);
}

#[test]
fn the_repeats_after_a_crash_draw_no_warning_and_no_mark() {
    let scene = Deduping::new(1);
    let launch = scene.connector().short_session().args(["--commit-interval", "1m"]);
    let mut crashing = launch.start();
    scene.wait_committed(0);
    scene.topic.produce(values("old", 0..20));
    scene.wait_started("old", 20);
    crashing.kill();
    let repeats = 20 - scene.committed().unwrap() as u32;
    assert!(repeats >= 3, "only {repeats} records were uncommitted");

    let (mut connector, operator) = Operator::start(&launch);
    let series = "accepted_total result=deduped";
    let scrape = operator.wait_series(series, |count| count == f64::from(repeats));
    scrape.expect(&[("unexplained_dedupes_total", 0)]);
    connector.stop();
    assert_eq!(connector.lines(&WARNING), [""; 0]);
    assert_eq!(scene.started_ids("old"), scene.ids(None, 0..20));
}

#[test]
fn a_template_that_collides_is_named() {
    let scene = Deduping::new(1);
    scene.topic.produce(values("old", 0..15));
    let connector = scene.connector().args(["--dedupe-id", r"order-\(.partition)"]).run_to_end();
    connector.wait_log(&[WARNING[0], WARNING[1], "--dedupe-id gives different records one id"]);
    assert_eq!(scene.started("old").len(), 1);
}

#[test]
fn accepts_are_counted_by_what_duraton_did() {
    const RESULTS: [&str; 4] = ["deduped", "dropped", "skipped", "suspended"];
    let scene = Scene::with(values("old", 0..6));
    scene.duraton.answer(|request| match RESULTS.get(request.offset() as usize) {
        Some(result) => Answer::accept().body(format!(r#"{{"{result}":true}}"#)),
        None => Answer::accept(),
    });
    let (_connector, operator) = Operator::start(&scene.connector());
    let scrape = operator.wait_series("accepted_total", |count| count == 6.0);
    for result in RESULTS {
        scrape.expect(&[(&format!("accepted_total result={result}"), 1)]);
    }
    scrape.expect(&[("unexplained_dedupes_total", 0)]);
}
