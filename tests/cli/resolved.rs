//! What accepted settings resolve to. No output of the binary shows all of it, so these tests call
//! the binary's own parser.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use duraton_kafka::commands::config_from_arguments;
use duraton_kafka::config::{Config, OnPoison, Secret, Source, Speed, Start, Subscription};
use duraton_kafka::event::{Tombstones, ValueFormat};

#[track_caller]
pub fn config(line: &str) -> Config {
    config_from_arguments(line.split_whitespace()).unwrap()
}

fn subscription(config: Config) -> Subscription {
    let Source::Group { topics, .. } = config.engine.source else { panic!("{config:#?}") };
    topics
}

#[test]
fn every_number_and_choice_reaches_its_own_field() {
    let numbers = |c: &Config| {
        let (backoff, timeout) = (c.engine.backoff, c.routes[0].destination.request_timeout);
        [
            c.engine.topic_refresh,
            backoff.min(),
            backoff.max(),
            timeout,
            c.engine.routes[0].stall_warning,
            c.engine.commit_interval,
            c.engine.shutdown_timeout,
        ]
        .map(|duration: Duration| duration.as_millis())
    };
    let default = config("-G g -t t");
    assert_eq!(numbers(&default), [30_000, 500, 30_000, 30_000, 30_000, 100, 5_000]);
    assert_eq!(
        (default.engine.commit_records, default.routes[0].shape.max_record_bytes),
        (1_000, 16 << 20)
    );
    assert_eq!(
        (default.engine.from, &default.engine.routes[0].on_poison),
        (Start::Earliest, &OnPoison::Log)
    );
    assert_eq!(
        (default.routes[0].shape.value_format, default.routes[0].shape.tombstones),
        (ValueFormat::Json, Tombstones::Deliver)
    );
    assert!(!default.engine.exit_at_end && !default.engine.log_payloads);

    let set = config(
        "-G g -t t --topic-refresh 1h30m --retry-min 1.5s --retry-max 1500ms --request-timeout 2m \
         --stall-warning 3s --commit-interval 4ms --shutdown-timeout 6s --commit-records 1 -e -e \
         --app a --event-name n --dedupe-prefix p: --value-format base64 --tombstones skip \
         --max-record-bytes 2kB --on-poison halt --log-payloads --retry-statuses 409,422 \
         --poison-statuses 404",
    );
    assert_eq!(numbers(&set), [5_400_000, 1_500, 1_500, 120_000, 3_000, 4, 6_000]);
    assert_eq!((set.engine.commit_records, &set.engine.routes[0].on_poison), (1, &OnPoison::Halt));
    assert!(set.engine.exit_at_end && set.engine.log_payloads);
    let statuses = set.routes[0].clone().destination.statuses;
    assert_eq!((statuses.retry, statuses.poison), ([409, 422].into(), [404].into()));
    let shape = set.routes[0].clone().shape;
    assert_eq!((shape.app.as_deref(), &*shape.dedupe_prefix), (Some("a"), "p:"));
    assert_eq!(shape.event_name.unwrap().fixed(), Some("n"));
    assert_eq!((shape.value_format, shape.tombstones), (ValueFormat::Base64, Tombstones::Skip));
    assert_eq!(shape.max_record_bytes, 2_000);
}

#[test]
fn speed_is_serial_and_unlimited_until_set_and_a_rate_may_be_a_fraction() {
    let default = Speed { concurrency: 1, by_key: true, max_in_flight: 512, request_gap: None };
    assert_eq!(config("-G g -t t").engine.routes[0].speed, default);
    let set =
        config("-G g -t t --concurrency 1024 --ordering none --max-in-flight 1 --rate-limit 0.5");
    let request_gap = Some(Duration::from_secs(2));
    assert_eq!(
        set.engine.routes[0].speed,
        Speed { concurrency: 1024, by_key: false, max_in_flight: 1, request_gap }
    );
}

#[test]
fn lists_take_commas_spaces_and_flags_on_both_sides_of_run() {
    let words = ["-t", "a, b,", "-b", "[::1]:1, SSL://h", "-t", "c", "-G", "g"];
    let config = config_from_arguments(words).unwrap();
    assert_eq!(config.cluster.brokers, ["[::1]:1", "SSL://h"]);
    assert!(matches!(&config.engine.source, Source::Group { group, .. } if group == "g"));
    assert_eq!(Vec::from_iter(subscription(config).listed), ["a", "b", "c"]);

    let both_sides = "-t a,b run -t c -G g --poison-topic b";
    crate::process::run(&mut crate::process::command(both_sides)).refused(&["'a,b, c'"]);
}

#[test]
fn a_pattern_takes_whole_names_and_an_exclusion_frees_the_poison_topic() {
    let config = config(
        "-G g --topic-pattern a|orders.*|_.* --exclude-topics orders.dlq \
         --on-poison commit-and-produce --poison-topic orders.dlq",
    );
    assert_eq!(config.engine.routes[0].on_poison, OnPoison::Produce { topic: "orders.dlq".into() });
    let topics = subscription(config);
    let names = ["a", "ab", "orders.eu", "my.orders", "orders.dlq", "_x", "__consumer_offsets"];
    let taken: Vec<_> = names.into_iter().filter(|name| topics.matches(name)).collect();
    assert_eq!(taken, ["a", "orders.eu", "_x"]);
}

#[test]
fn assignments_add_up_and_a_whole_topic_wins() {
    let config =
        config("--assign a:2,0 --assign a:1 --assign b:1 --assign b --assign b:2 --from 7");
    let Source::Assign(assigned) = config.engine.source else { panic!() };
    let expected = BTreeMap::from([("a".into(), [0, 1, 2].into()), ("b".into(), BTreeSet::new())]);
    assert_eq!((assigned, config.engine.from), (expected, Start::Offset(7)));
}

#[test]
fn a_start_time_keeps_its_zone_and_its_milliseconds() {
    assert_eq!(
        config("-G g -t t --from 1970-01-01T01:00:01.5+01:00").engine.from,
        Start::Time(1_500)
    );
    assert_eq!(config("-G g -t t --from latest").engine.from, Start::Latest);
}

#[test]
fn a_url_ends_in_events_once_and_its_secrets_are_set_apart() {
    for (typed, address, login, query) in [
        ("http://h", "http://h/events", None, None),
        ("HTTPS://h:1/", "https://h:1/events", None, None),
        ("http://h/events", "http://h/events", None, None),
        ("http://events", "http://events/events", None, None),
        ("http://[::1]/api/events/", "http://[::1]/api/events", None, None),
        ("http://h/myevents", "http://h/myevents/events", None, None),
        ("http://u:p%2F@x@h?k=a/b", "http://h/events", Some("u:p/@x"), Some("k=a/b")),
        ("http://token@h/?", "http://h/events", Some("token:"), None),
    ] {
        let url = config(&format!("-G g -t t --url {typed}")).routes[0].clone().destination.url;
        let [l, q] = [&url.login, &url.query].map(|part| part.as_ref().map(Secret::expose));
        assert_eq!((url.address.as_str(), l, q), (address, login, query));
    }
}

#[test]
fn a_key_file_may_end_in_a_line_break() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "key\r\n").unwrap();
    let words = ["-G", "g", "-t", "t", "--api-key-file", file.path().to_str().unwrap()];
    let key = config_from_arguments(words).unwrap().routes[0].clone().destination.api_key;
    assert_eq!(key.unwrap().read().unwrap().expose(), "key");
}

#[test]
fn a_poison_topic_chooses_the_default_policy_and_a_hold_may_be_off() {
    let copied = config("-G g -t t --poison-topic p --poison-exactly-once");
    assert_eq!(copied.engine.routes[0].on_poison, OnPoison::Produce { topic: "p".into() });
    assert_eq!(
        config("-G g -t t --poison-topic p --on-poison halt").engine.routes[0].on_poison,
        OnPoison::Halt
    );
    let hold = |flags| config(&format!("-G g -t t {flags}")).engine.routes[0].hold_after;
    assert_eq!(["", "--hold-after 1", "--hold-after never"].map(hold), [Some(10), Some(1), None]);
}
