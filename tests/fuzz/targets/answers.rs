//! What Duraton answers: `Retry-After`, the verdict, and what is quoted of the body.

use std::time::{Duration, UNIX_EPOCH};

use duraton_kafka::backoff::Backoff;
use duraton_kafka::config::{Secret, Url};
use duraton_kafka::http::Excerpts;
use duraton_kafka::verdict::{Answer, StatusRules, Verdict};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimePrinter;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::setup::SECRET;
use crate::target::{Parsed, Target};

#[test]
fn retry_after() {
    const NOW: u64 = 700_000_000;
    let corpus = [
        "120",
        " 0 ",
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Sunday, 06-Nov-94 08:49:37 GMT",
        "Sun Nov  6 08:49:37 1994",
        "Fri, 31 Dec 9999 23:59:59 GMT",
    ];
    let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30)).unwrap();
    Target::new(8000, corpus).words(["Feb", "29", "60", "1970", "Mon", "."]).run_on_text(|text| {
        let answer = Answer { retry_after: Some(text), ..Answer::default() };
        let asked = answer.asked_wait(UNIX_EPOCH + Duration::from_secs(NOW));
        let wait = backoff.wait(1, asked, &mut StdRng::from_seed([0; 32]));
        assert!((backoff.min()..=backoff.max()).contains(&wait));

        let text = text.trim();
        let date = jiff::fmt::rfc2822::parse(text).ok().map(|date| date.timestamp());
        let printed = |date: &Timestamp| DateTimePrinter::new().timestamp_to_rfc9110_string(date);
        if let Some(date) = date.filter(|date| printed(date).is_ok_and(|printed| printed == text)) {
            let ahead = u64::try_from(date.as_second() - NOW.cast_signed()).ok();
            assert_eq!(asked, ahead.map(Duration::from_secs));
        } else if !text.contains(':') {
            let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
            let seconds = is_number.then(|| text.parse().unwrap_or(u64::MAX));
            assert_eq!(asked, seconds.map(Duration::from_secs));
        }
        Parsed::of(asked.is_some())
    });
}

/// The input's lines are the status, the content type, the location, and then the body.
#[test]
fn verdicts() {
    const CARD: &str = "4111111111111111";
    let corpus = [
        "202\napplication/json\n\n{\"woke\":1,\"suspended\":true}",
        "200\ntext/html\n\nOK",
        "200\ntext/html\n\n\u{feff}<!DOCTYPE html><title> Sign in é Zq8Xw3Vk7 </title>",
        "400\n\n\nClient sent an HTTP request to an HTTPS server.",
        "422\napplication/json\n\n{\"error\":\"bad {\\\"card\\\":\\\"4111111111111111\\\"}\"}",
        "401\n\n\nBearer Zq8Xw3Vk7 is unknown",
        "302\n\nhttps://ann:Zq8Xw3Vk7@d.test/login?key=Zq8Xw3Vk7#a\n",
    ];
    let words = ["<html", "<title>", "</title>", "//", "@", "204", "404", "409", "503", SECRET];
    let request = format!(r#"{{"name":"orders","data":{{"card":"{CARD}"}}}}"#);
    let url = Url { address: "https://d.test/events".into(), query: None, login: None };
    let (excerpts, keys) = (Excerpts::new(&url, None), [Secret::new(SECRET)]);
    Target::new(1000, corpus).words(words).run(|input| {
        let mut lines = input.splitn(4, |byte| *byte == b'\n');
        let mut line = || str::from_utf8(lines.next()?).ok().filter(|line| !line.is_empty());
        let status = line().and_then(|text| text.parse().ok()).filter(|n| (100..1000).contains(n));
        let Some(status) = status else { return Parsed::NotTried };
        let answer = Answer {
            status,
            content_type: line(),
            location: line(),
            body: lines.next().unwrap_or_default(),
            cut_short: input.len() % 7 == 0,
            request: request.as_bytes(),
            ..Answer::default()
        };
        let quote = |said: &[u8]| excerpts.quote(said, &keys, Some(request.as_bytes()));
        let said = match StatusRules::default().judge(&answer, UNIX_EPOCH, quote) {
            Verdict::Accepted => {
                assert!((200..300).contains(&status));
                return Parsed::Accepted;
            }
            Verdict::Poison(refusal) => {
                let about_the_set_up = [401, 402, 403, 404, 405, 407, 408, 417, 421, 425, 426, 429];
                assert!((400..500).contains(&status) && !about_the_set_up.contains(&status));
                refusal.reason
            }
            Verdict::Retry(failure) => {
                let may_be_a_page = answer.cut_short || answer.body.contains(&b'<');
                assert!(status != 202 && status != 422 && (status / 100 != 2 || may_be_a_page));
                failure.cause
            }
        };
        assert!(said.len() <= 1024 && !said.contains(SECRET) && !said.contains(CARD), "{said}");
        Parsed::Refused
    });
}
