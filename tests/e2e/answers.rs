//! What each answer means: accepted, retried or poison.

mod connections;

use crate::support::{Answer, Duraton, Record, Scene, shared};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Accepted,
    Retried,
    Poison,
}

const PAGE: &str = "<!DOCTYPE html>\n<html><head><title>Console</title></head><body></body></html>";
const GO_ON_TLS_PORT: &str =
    "HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n";
const NGINX_ON_TLS_PORT: &str = "<html>\r\n<head><title>400 The plain HTTP request was sent to HTTPS port</title></head>\r\n</html>";
const INVALID_HOSTNAME: &str = "<HTML><HEAD><TITLE>Bad Request</TITLE></HEAD><BODY><h2>Bad Request - Invalid Hostname</h2></BODY></HTML>";
/// `<html>`, as gzip writes it.
const GZIPPED_PAGE: &[u8] = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\xb3\xc9\x28\xc9\xcd\xb1\x03\x00\x41\x0c\x43\xc7\x06\x00\x00\x00";

fn page(status: u16, body: &str) -> Answer {
    Answer::status(status).header("Content-Type", "text/html; charset=utf-8").body(body)
}

fn each(statuses: impl IntoIterator<Item = u16>, verdict: Verdict) -> Vec<(Answer, Verdict)> {
    statuses.into_iter().map(|status| (Answer::status(status), verdict)).collect()
}

/// Each case gets a record, whose first request is given the case's answer.
#[track_caller]
fn check(args: &[&str], cases: Vec<(Answer, Verdict)>) {
    let scene = Scene::with((0..cases.len()).map(|n| n.to_string()));
    let poison = shared().topic(1);
    let script = cases.clone();
    scene.duraton.answer_first(move |request| script[request.offset() as usize].0.clone());
    scene.connector().poison_to(&poison).args(args).run_to_end();

    let (sent, copies) = (scene.duraton.offsets(), poison.read(0));
    for (offset, (answer, expected)) in (0..).zip(&cases) {
        let attempts = sent.iter().filter(|sent| **sent == offset).count();
        let copy = copies.iter().find(|copy| copy.value == Some(offset.to_string().into()));
        let verdict = match (attempts, copy) {
            (1, None) => Verdict::Accepted,
            (2, None) => Verdict::Retried,
            (1, Some(_)) => Verdict::Poison,
            other => panic!("offset {offset}: attempts and copy are {other:?}"),
        };
        assert_eq!(verdict, *expected, "offset {offset}: {answer:.80?}");
        if let (Some(copy), Answer::Reply { status, .. }) = (copy, answer) {
            assert_eq!(copy.header_text("duraton.status"), Some(&*status.to_string()));
        }
    }
    assert_eq!(scene.committed(), Some(cases.len() as i64));
}

#[test]
fn a_2xx_is_an_accept_whatever_its_body() {
    let flags = ["deduped", "skipped", "dropped", "debounced", "batched", "suspended"];
    let flagged = flags.map(|flag| Answer::accept().body(format!(r#"{{"woke":0,"{flag}":true}}"#)));
    let odd = [
        Answer::accept().body("{\"woke\":"),
        Answer::accept().body(b"\xff\x00"),
        Answer::accept().body(vec![b' '; 1 << 20]),
        Answer::Raw("HTTP/1.1 202 Accepted\r\nContent-Length: 100\r\n\r\n{\"wo".into()),
        page(202, PAGE),
    ];
    let mut cases: Vec<_> =
        flagged.into_iter().chain(odd).map(|answer| (answer, Verdict::Accepted)).collect();
    cases.extend(each([200, 201, 202, 204, 299], Verdict::Accepted));
    check(&[], cases);
}

#[test]
fn a_status_that_does_not_judge_the_record_is_retried() {
    let busy = [500, 501, 502, 503, 504, 599, 408, 425, 429];
    let misdirected = [401, 403, 404, 405, 407, 300, 304, 402, 417, 421, 426, 431];
    let not_about_the_body = [406, 410, 411, 414, 415, 499];
    let statuses = busy.into_iter().chain(misdirected).chain(not_about_the_body);
    let mut cases = each(statuses, Verdict::Retried);
    for status in [400, 409, 413, 422] {
        cases.push((Answer::status(status).header("Retry-After", "0"), Verdict::Retried));
    }
    cases.extend([400, 409, 451].map(|status| (page(status, PAGE), Verdict::Retried)));
    check(&[], cases);
}

#[test]
fn any_other_4xx_is_poison() {
    let mut cases = each([400, 409, 412, 413, 418, 422, 423, 451], Verdict::Poison);
    cases.extend([413, 422].map(|status| (page(status, PAGE), Verdict::Poison)));
    cases.push((Answer::status(422).body(vec![b'x'; 1 << 20]), Verdict::Poison));
    check(&[], cases);
}

#[test]
fn a_missing_or_garbled_answer_is_retried() {
    let answers = [
        Answer::Close,
        Answer::Hang,
        Answer::Raw("SSH-2.0-OpenSSH_9.2\r\n".into()),
        Answer::Raw("HTTP/1.1 20".into()),
    ];
    check(&["--request-timeout", "2s"], answers.map(|answer| (answer, Verdict::Retried)).into());
}

#[test]
fn single_statuses_can_be_moved_between_retry_and_poison() {
    let cases = [each([409, 422, 403], Verdict::Retried), each([404, 429, 400], Verdict::Poison)];
    check(
        &["--retry-statuses", "409, 422", "--poison-statuses", "404", "--poison-statuses", "429"],
        cases.concat(),
    );
}

#[test]
fn a_listed_status_is_poison_even_as_a_page_unless_that_is_about_the_host() {
    let cases = vec![
        (page(400, PAGE), Verdict::Poison),
        (Answer::status(400).header("Retry-After", "0"), Verdict::Poison),
        (Answer::status(406), Verdict::Poison),
        (page(400, INVALID_HOSTNAME), Verdict::Retried),
    ];
    check(&["--poison-statuses", "400,406"], cases);
}

/// Everything gets `answer` for a while. One line of the log must hold all of `words`.
#[track_caller]
fn check_stall(answer: Answer, words: &[&str]) {
    let scene = Scene::abc();
    scene.duraton.answer(move |_| answer.clone());
    let connector = scene.connector().args(["--stall-warning", "200ms"]).start();

    connector.wait_log(&["stalled", "offset=0"]);
    connector.wait_log(&[&["offset=0"], words].concat());
    scene.duraton.wait_more(2);
    assert!(scene.duraton.offsets().iter().all(|offset| *offset == 0));
    assert_eq!(scene.committed().unwrap_or(0), 0);

    scene.duraton.accept_all();
    scene.wait_committed(3);
    assert!(scene.duraton.offsets().ends_with(&[0, 0, 1, 2]));
}

#[test]
fn a_wrong_key_is_a_stall_that_points_at_the_key() {
    check_stall(Answer::status(401), &["401", "key"]);
    check_stall(Answer::status(403), &["403", "key"]);
}

#[test]
fn a_wrong_path_or_a_web_console_is_a_stall_that_points_at_the_url() {
    check_stall(Answer::status(404), &["404", "url"]);
    check_stall(Answer::status(405), &["405", "url"]);
    check_stall(page(200, PAGE), &["200", "url"]);
}

#[test]
fn a_400_from_a_tls_port_is_a_stall_that_points_at_the_url() {
    check_stall(Answer::Raw(GO_ON_TLS_PORT.into()), &["400", "url", "https"]);
    check_stall(page(400, NGINX_ON_TLS_PORT), &["400", "url", "https"]);
}

#[test]
fn a_gateways_400_page_is_a_stall_that_points_at_the_url() {
    check_stall(page(400, INVALID_HOSTNAME), &["400", "host name", "--url"]);
    check_stall(page(400, PAGE), &["400", "web page", "--url", "--poison-statuses 400"]);
}

#[test]
fn no_compression_is_asked_for_and_a_compressed_page_is_a_stall() {
    let scene = Scene::with(["1"]);
    scene.connector().run_to_end();
    assert_eq!(scene.duraton.requests()[0].header("accept-encoding"), Some("identity"));
    for status in [200, 400] {
        let answer = Answer::status(status).header("Content-Encoding", "gzip").body(GZIPPED_PAGE);
        check_stall(answer, &[&status.to_string(), "compressed", "--url"]);
    }
}

#[test]
fn a_redirect_is_never_followed() {
    let elsewhere = Duraton::start();
    elsewhere.answer(|_| Answer::status(200));
    let target = format!("{}/login", elsewhere.url());
    for status in [301, 302, 303, 307, 308] {
        check_stall(
            Answer::status(status).header("Location", &target),
            &[&status.to_string(), &target],
        );
    }
    assert_eq!(elsewhere.count(), 0);
}

#[test]
fn a_413_that_comes_before_the_body_is_read_is_poison() {
    let large = Record::new(format!("\"{}\"", "x".repeat(900_000)));
    let scene = Scene::with([large.clone(), Record::new("2")]);
    let poison = shared().topic(1);
    scene
        .duraton
        .answer_early(|head| (head.content_length() > 100_000).then(|| Answer::status(413)));
    scene.connector().poison_to(&poison).run_to_end();

    let [copy] = &poison.read(0)[..] else { panic!("not one copy") };
    assert!(copy.value == large.value);
    assert_eq!(copy.header_text("duraton.status"), Some("413"));
    assert_eq!(scene.duraton.accepted()[0].offset(), 1);
    assert_eq!(scene.committed(), Some(2));
}

#[test]
fn suspended_is_warned_of_but_not_for_every_record() {
    let scene = Scene::with(["1"; 50]);
    scene.duraton.answer(|_| Answer::accept().body(r#"{"woke":0,"suspended":true}"#));
    let connector = scene.connector().run_to_end();
    assert_eq!(connector.lines(&["warn", "suspended"]).len(), 1);
}
