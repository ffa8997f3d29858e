//! The status table, row by row and for arbitrary answers.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// Sun, 09 Sep 2001 01:46:40 GMT.
const NOW: Duration = Duration::from_secs(1_000_000_000);

fn judge(rules: &StatusRules, answer: Answer) -> Verdict {
    rules.judge(&answer, SystemTime::UNIX_EPOCH + NOW, |said| String::from_utf8_lossy(said).into())
}

fn answer(status: u16, body: &str) -> Answer<'_> {
    Answer { status, body: body.as_bytes(), ..Answer::default() }
}

fn kind(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Accepted => "accepted",
        Verdict::Retry(_) => "retry",
        Verdict::Poison(_) => "poison",
    }
}

#[track_caller]
fn failure(answer: Answer) -> Failure {
    match judge(&StatusRules::default(), answer) {
        Verdict::Retry(failure) => failure,
        other => panic!("{answer:?} gave {other:?}"),
    }
}

#[test]
fn every_status_has_its_verdict() {
    let retried = [
        401, 402, 403, 404, 405, 406, 407, 408, 410, 411, 414, 415, 417, 421, 425, 426, 429, 431,
        499,
    ];
    for status in 100..=999 {
        let expected = match status / 100 {
            2 => "accepted",
            4 if !retried.contains(&status) => "poison",
            _ => "retry",
        };
        assert_eq!(kind(&judge(&StatusRules::default(), answer(status, ""))), expected, "{status}");
    }
}

#[test]
fn a_failure_gives_the_status_and_then_a_remedy_that_fits_it() {
    for (statuses, named) in [
        (&[401, 403][..], "API key"),
        (&[402], "billing"),
        (&[404, 405, 406, 410, 414, 415, 421], "--url"),
        (&[411], "Content-Length"),
        (&[499], "timeouts"),
        (&[407], "no_proxy"),
        (&[408, 425], "network"),
        (&[417], "headers"),
        (&[426], "https://"),
        (&[429], "rate"),
        (&[500, 599], "health"),
        (&[502, 504], "load balancer"),
    ] {
        for &status in statuses {
            let text = failure(answer(status, "")).to_string();
            assert!(
                text.starts_with(&format!("HTTP {status}; ")) && text.contains(named),
                "{text}"
            );
        }
    }
    let moved = judge(&StatusRules { retry: [409].into(), poison: [].into() }, answer(409, ""));
    assert!(matches!(moved, Verdict::Retry(it) if it.to_string().contains("--retry-statuses")));
}

#[test]
fn plain_http_on_a_tls_port_is_not_the_records_fault() {
    let bodies = [
        "Client sent an HTTP request to an HTTPS server.\n",
        "<html><head><title>400 The plain HTTP request was sent to HTTPS port</title></head>",
        "<html><p>Reason: You're speaking plain HTTP to an SSL-enabled server port.<br />",
        "Bad Request\r\nThis combination of host and port requires TLS.\r\n",
    ];
    for body in bodies {
        assert!(failure(answer(400, body)).remedy.unwrap().contains("https://"), "{body}");
    }
}

#[test]
fn a_record_that_holds_such_a_sentence_is_poison_only_if_the_answer_quotes_it() {
    let request = br#"{"data":"Client sent an HTTP request to an HTTPS server"}"#;
    for (body, expected) in [
        ("bad data: Client sent an HTTP request to an HTTPS server", "poison"),
        ("Client sent an HTTP request to an HTTPS server.", "retry"),
        ("<html>Client sent an HTTP request to an HTTPS server.", "retry"),
    ] {
        let verdict = judge(&StatusRules::default(), Answer { request, ..answer(400, body) });
        assert_eq!(kind(&verdict), expected, "{body}");
    }
}

#[test]
fn a_400_about_the_caller_is_not_the_records_fault() {
    for (answer, remedy) in [
        (answer(400, "<html><title>400 The SSL certificate error</title>"), "--cert-file"),
        (
            answer(400, "<html><title>400 No required SSL certificate was sent</title>"),
            "--cert-file",
        ),
        (answer(400, "<html><title>400 Request Header Or Cookie Too Large</title>"), "API key"),
        (Answer { challenges: true, ..answer(400, "invalid_request") }, "API key"),
    ] {
        assert!(failure(answer).remedy.unwrap().contains(remedy), "{answer:?}");
    }
}

#[test]
fn a_web_page_is_no_accept_unless_it_is_a_202() {
    let html = Some("text/HTML; charset=utf-8");
    let cases = [
        (200, None, "\u{feff}\n<!DOCTYPE html><title>Console</title>", false, "retry"),
        (201, None, "<!-- app --><html lang=en>", false, "retry"),
        (200, html, "<div id=app></div>", false, "retry"),
        (200, html, "", true, "retry"),
        (202, html, "<html>", false, "accepted"),
        (200, html, "OK", false, "accepted"),
        (200, html, "", false, "accepted"),
        (200, None, r#"{"note":"<html>"}"#, false, "accepted"),
        (200, Some("application/xml"), "<ok/>", false, "accepted"),
    ];
    for (status, content_type, body, cut_short, expected) in cases {
        let answer = Answer { content_type, cut_short, ..answer(status, body) };
        assert_eq!(kind(&judge(&StatusRules::default(), answer)), expected, "{answer:?}");
    }
    assert!(failure(answer(200, "<html><title>Console</title>")).cause.ends_with(": Console"));
}

#[test]
fn a_redirect_names_its_target_without_login_or_query() {
    let cases = [
        ("https://me:p@ss@sso.example/in@x?token=t#f", "https://sso.example/in@x"),
        ("//me:pass@sso.example", "//sso.example"),
        ("/login?next=https://a:b@c", "/login"),
    ];
    for (location, shown) in cases {
        let cause = failure(Answer { location: Some(location), ..answer(302, "") }).cause;
        assert_eq!(cause, format!("HTTP 302 redirects to: {shown}"));
    }
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    let cases = [
        ("2", Some(2)),
        (" 0 ", Some(0)),
        ("99999999999999999999", Some(u64::MAX)),
        ("Sun, 09 Sep 2001 01:46:47 GMT", Some(7)),
        ("Sun, 09 Sep 2001 01:00:00 GMT", None),
        ("-1", None),
        ("soon", None),
        ("", None),
    ];
    for (text, seconds) in cases {
        let asked = failure(Answer { retry_after: Some(text), ..answer(429, "") }).retry_after;
        assert_eq!(asked, seconds.map(Duration::from_secs), "{text}");
    }
}

#[test]
fn overrides_move_only_4xx_codes_and_any_body_gives_a_bounded_reason() {
    let pieces = ["<html>", "<title>", "</title>", "é", "\u{1F980}", " ", "{", "//", "@", "?"];
    for seed in 0..2_000 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let status = rng.random_range(100..600);
        let length = rng.random_range(0..600);
        let body: String = (0..length).map(|_| pieces[rng.random_range(0..pieces.len())]).collect();
        let answer =
            Answer { location: Some(&body), retry_after: Some(&body), ..answer(status, &body) };
        let plain = judge(&StatusRules::default(), answer);
        let retried = judge(&StatusRules { retry: [status].into(), poison: [].into() }, answer);
        let poisoned = judge(&StatusRules { retry: [].into(), poison: [status].into() }, answer);
        let others = StatusRules { retry: [status + 1].into(), poison: [status - 1].into() };
        assert_eq!(judge(&others, answer), plain, "seed {seed}");
        if status / 100 == 4 {
            assert_eq!((kind(&retried), kind(&poisoned)), ("retry", "poison"), "seed {seed}");
        } else {
            assert_eq!((&retried, &poisoned), (&plain, &plain), "seed {seed}");
        }
        if let Verdict::Poison(refusal) = poisoned {
            assert_eq!(refusal.status, Some(status));
            assert!(refusal.reason.len() <= MAX_REASON_BYTES, "seed {seed}");
        }
    }
}

#[test]
fn a_refusal_that_may_not_be_duratons_is_poison_only_if_its_status_is_listed() {
    let gzip = Some("gzip");
    for (answer, by_default, listed) in [
        (answer(400, "<html><title>Request blocked</title>"), "retry", "poison"),
        (answer(400, "<?xml version='1.0'?><Error/>"), "retry", "poison"),
        (Answer { content_encoding: gzip, ..answer(400, "x") }, "retry", "poison"),
        (Answer { retry_after: Some("1"), ..answer(413, "") }, "retry", "poison"),
        (Answer { early: true, ..answer(422, "") }, "retry", "poison"),
        (answer(400, "<h2>Bad Request - Invalid Hostname</h2>"), "retry", "retry"),
        (answer(400, "Invalid host header"), "retry", "retry"),
        (answer(400, r#"{"error":"data.site: invalid hostname"}"#), "poison", "poison"),
        (Answer { content_encoding: Some("Identity"), ..answer(400, "x") }, "poison", "poison"),
        (Answer { early: true, ..answer(413, "<html>") }, "poison", "poison"),
        (answer(422, "<html>"), "poison", "poison"),
    ] {
        let rules = StatusRules { retry: [].into(), poison: [answer.status].into() };
        let kinds = [StatusRules::default(), rules].map(|rules| kind(&judge(&rules, answer)));
        assert_eq!(kinds, [by_default, listed], "{answer:?}");
    }
}

#[test]
fn only_an_answers_own_flags_give_its_result() {
    for (answer, label) in [
        ("", "started"),
        ("true", "started"),
        (r#"{"woke":1,"deduped":false,"debounced":true}"#, "started"),
        (r#"{"triggered":[{"workflow":"a","deduped":true}]}"#, "started"),
        (r#"{"deduped":"true"}"#, "started"),
        (r#"{"woke":0, "skipped":null, "deduped" : true }"#, "deduped"),
        (r#"{"dropped":true}"#, "dropped"),
        (r#"{"skipped":true,"triggered":[]}"#, "skipped"),
        (r#"{"skipped":true,"suspended":true}"#, "suspended"),
    ] {
        assert_eq!(AcceptResult::of(answer.as_bytes()).label(), label, "{answer}");
    }
}
