//! The values of flags: durations, sizes, URLs, addresses and the rest.

use std::time::{Duration, Instant};

use duraton_kafka::config::settings::{
    ALL, LISTEN, MAX_RECORD_BYTES, PROPERTIES_FILE, STALL_WARNING, URL,
};
use duraton_kafka::config::{Config, Kind, Setting};
use duraton_kafka::record::Selector;
use regex::Regex;
use ureq::http::Uri;

use super::setup::{SECRET, expect_no_secret, resolved};
use crate::target::{Parsed, Target};

/// `None` if the text could make a file be read.
fn given(setting: &Setting, text: &str) -> Option<Option<Config>> {
    let names_files =
        matches!(setting.kind, Kind::Path | Kind::Paths) || setting.flag == PROPERTIES_FILE.flag;
    let is_safe = !names_files && !text.contains("${file") && !text.contains("location");
    is_safe.then(|| resolved(&[(setting, text)]).config)
}

/// The amount that a plain number and one of `units` stand for.
fn amount(form: &Regex, text: &str, units: &[(&str, u128)]) -> Option<u128> {
    let (_, [number, unit]) = form.captures(text)?.extract();
    Some(number.parse::<u128>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1)
}

#[test]
fn durations() {
    const UNITS: [(&str, u128); 4] = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000)];
    let form = Regex::new("^([0-9]{1,18})([a-z]+)$").unwrap();
    let corpus = ["250ms", "30s", "2m", "8760h", "1.5s", "1h 30m", "1ns", "01:02:03"];
    let words = ["ms", "s", "m", "h", "d", ".", ",", " ago", "inf", "nan", "8761", "525600"];
    Target::new(400, corpus).words(words).run_on_text(|text| {
        let Some(config) = given(&STALL_WARNING, text) else { return Parsed::NotTried };
        let ours = config.map(|config| config.engine.routes[0].stall_warning);
        let allowed = Duration::from_nanos(1)..=Duration::from_secs(8760 * 3600);
        assert!(ours.is_none_or(|ours| allowed.contains(&ours)), "{ours:?}");
        if let Some(millis) = amount(&form, text, &UNITS) {
            let expected = u64::try_from(millis).ok().map(Duration::from_millis);
            assert_eq!(ours, expected.filter(|expected| allowed.contains(expected)));
        }
        Parsed::of(ours.is_some())
    });
}

#[test]
fn sizes() {
    let units = [
        ("", 1),
        ("b", 1),
        ("kb", 1000),
        ("mb", 1_000_000),
        ("gb", 1_000_000_000),
        ("kib", 1 << 10),
        ("mib", 1 << 20),
        ("gib", 1 << 30),
    ];
    let form = Regex::new(r"^0*([0-9]{1,20})\s*([a-z]*)$").unwrap();
    let corpus = ["65536", "16MiB", "1GiB", "1 kB", "1073741824b"];
    Target::new(400, corpus).words(units.map(|(name, _)| name)).run_on_text(|text| {
        let Some(config) = given(&MAX_RECORD_BYTES, text) else { return Parsed::NotTried };
        let ours = config.map(|config| config.routes[0].shape.max_record_bytes as u128);
        let expected = amount(&form, &text.trim().to_lowercase(), &units);
        assert_eq!(ours, expected.filter(|bytes| (1..=1 << 30).contains(bytes)));
        Parsed::of(ours.is_some())
    });
}

#[test]
fn urls() {
    let corpus = [
        "http://localhost:6770",
        "https://ann:Zq8Xw3Vk7@d.test/base/events/",
        "HTTP://[::1]:80/a%20b?key=Zq8Xw3Vk7&v=1",
        "https://Zq8Xw3Vk7%2F@10.0.0.1/?Zq8Xw3Vk7",
    ];
    let words = ["@", ":", "/", "?", "#", "%", "%ff", "[", "]", "://", "events", "."];
    Target::new(300, corpus).words(words).run_on_text(|text| {
        if text.contains("${") {
            return Parsed::NotTried;
        }
        let resolution = resolved(&[(&URL, text)]);
        let before_query = text.split(['?', '#']).next().unwrap();
        // It is a secret after the scheme and before an `@`, and in the query.
        let (scheme, rest) = before_query.split_once("://").unwrap_or(("", before_query));
        if !scheme.contains(SECRET) && !rest.rsplit('@').next().unwrap().contains(SECRET) {
            expect_no_secret(&resolution);
            assert!(!format!("{:?}", resolution.config).contains(SECRET));
        }
        let Some(config) = resolution.config else { return Parsed::Refused };
        let address = config.routes[0].clone().destination.url.address;
        assert!(address.parse::<Uri>().unwrap().path().ends_with("/events"), "{address}");
        assert_eq!(
            given(&URL, &address).unwrap().unwrap().routes[0].clone().destination.url.address,
            address
        );
        Parsed::Accepted
    });
}

/// What `--listen` and `pause` print of their argument reads back as the same.
#[test]
fn addresses_and_selectors() {
    let corpus =
        ["127.0.0.1:9464", "[::1]:0", ":80", "9464", "Host.test.:1", ".:1", "orders:0", "orders"];
    Target::new(400, corpus).words([":", "[", "]", "::", "."]).run_on_text(|text| {
        if let Ok(selector) = text.parse::<Selector>() {
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
        let address = |text: &str| Some(given(&LISTEN, text)??.admin?.address);
        let Some(first) = address(text) else { return Parsed::Refused };
        assert_eq!(address(&first.to_string()), Some(first));
        Parsed::Accepted
    });
}

/// The input is a flag's name, a space, and its value.
#[test]
fn any_flag() {
    let defaults = ALL.iter().filter_map(|s| Some(format!("{} {}", s.flag, s.default?)));
    let others = [
        "brokers a:1,SSL://[::1]:2",
        "topics a.b,c-d",
        r"topic-pattern orders\.(eu|us)-[0-9]+",
        "assign orders:0,1,2",
        "from 2026-01-31T09:00:00+01:00",
        "retry-statuses 409,422",
        "rate-limit 0.5",
        "http-header X-Team: payments",
        "property consumer.fetch.min.bytes=10",
        "tag region=eu",
    ];
    Target::new(1500, defaults.chain(others.map(String::from))).run_on_text(|text| {
        let (flag, value) = text.split_once(' ').unwrap_or_default();
        let setting = ALL.iter().find(|setting| setting.flag == flag);
        let Some(config) = setting.and_then(|s| given(s, value)) else { return Parsed::NotTried };
        let Some(config) = config else { return Parsed::Refused };
        // The connector adds these to the clock.
        let waits = [
            config.engine.backoff.max(),
            config.engine.commit_interval,
            config.engine.shutdown_timeout,
        ];
        let all: Duration =
            waits.into_iter().chain(config.engine.routes[0].speed.request_gap).sum();
        assert!(Instant::now().checked_add(all).is_some());
        Parsed::Accepted
    });
}
