//! Answers that don't belong to a whole request.

use crate::support::{Answer, Record, Request, Scene, shared};

#[test]
fn a_verdict_in_place_of_100_continue_does_not_count() {
    for status in [202, 200, 400, 422] {
        let value = format!("\"{}\"", "x".repeat(600_000));
        let scene = Scene::with([Record::new(value.clone())]);
        scene
            .duraton
            .answer_early(move |head| head.header("expect").map(|_| Answer::status(status)));
        scene.connector().args(["--on-poison", "halt"]).run_to_end();

        let [asked, sent] = &scene.duraton.requests()[..] else { panic!("not two requests") };
        assert_eq!((asked.header("expect"), sent.header("expect")), (Some("100-continue"), None));
        assert!(sent.raw("data") == Some(&value));
        assert_eq!(scene.committed(), Some(1));
    }
}

/// To the client, these look the same whether they were written before its request came or after.
const LAST_WORDS: [&str; 3] = [
    "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.1 400 Bad Request\r\nContent-Length: 2\r\n\r\n{}",
    "HTTP/1.0 400 Bad Request\r\n\r\n",
];

#[test]
fn a_400_that_ends_a_used_connection_is_tried_on_a_new_one() {
    let scene = Scene::with(["1"; 4]);
    scene.duraton.answer_first(|request| match request.offset() {
        0 => Answer::accept(),
        offset => Answer::Raw(LAST_WORDS[offset as usize - 1].into()),
    });
    scene.connector().args(["--on-poison", "halt"]).run_to_end();

    let place = |request: &Request| (request.offset(), request.connection);
    let accepted = Vec::from_iter(scene.duraton.accepted().iter().map(place));
    assert_eq!(accepted, [(0, 0), (1, 1), (2, 2), (3, 3)]);
}

#[test]
fn a_refusal_that_ends_the_new_connection_too_is_poison() {
    let (scene, poison) = (Scene::abc(), shared().topic(1));
    scene.duraton.answer_offset(1, Answer::Raw(LAST_WORDS[0].into()));
    scene.connector().poison_to(&poison).run_to_end();
    assert_eq!(scene.duraton.offsets(), [0, 1, 1, 2]);
    assert_eq!(poison.read(0).len(), 1);
}
