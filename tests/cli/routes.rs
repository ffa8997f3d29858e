//! Routes and layers of config files: what they resolve to, and what is refused.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Ran, command, run};

/// Runs `line` in a directory that has these files, each of them given with `-c` if it is YAML.
fn with_files(files: &[(&str, &str)], line: &str) -> Ran {
    let (dir, mut command) = (TempDir::new().unwrap(), command(line));
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        command.args(["-c", name].into_iter().filter(|_| name.ends_with(".yaml")));
    }
    let input = fs::File::open(dir.path().join("input"));
    input.into_iter().for_each(|input| _ = command.stdin(input));
    run(command.current_dir(&dir))
}

/// The settings that come from the files, as `key = value origin`.
#[track_caller]
fn in_force(files: &[(&str, &str)]) -> Vec<String> {
    let ran = with_files(files, "check --offline --json");
    assert!(ran.code == Some(0) && ran.stderr.is_empty(), "{ran:#?}");
    let all: Value = serde_json::from_str(&ran.stdout).unwrap();
    let shown = all["settings"].as_array().unwrap().iter().map(|it| {
        let [key, value, origin] =
            ["key", "value", "origin"].map(|field| it[field].as_str().unwrap());
        format!("{} = {value} {origin}", key.trim_start_matches("duraton."))
    });
    shown.filter(|line| line.contains(" line ") && !line.contains("command line")).collect()
}

#[test]
fn a_later_file_wins_key_by_key_and_its_paths_start_at_its_own_directory() {
    let base = "duraton:\n  group: g\n  apiKey: k\n  filters: [.key, .value]\n  transforms: [.key]\n  \
        tags: {a: 1, b: 2}\n  retry: {min: 1s, max: 9s}\n  app: kept\n  routes:\n  - name: one\n    \
        topics: [a]\n    concurrency: 2\n    session: s\n";
    let prod = "duraton:\n  apiKeyFile: key\n  filters: [.offset]\n  transforms: []\n  tags: {b: 3}\n  \
        retry.max: 5s\n  app: ${env:UNSET:-}\n  routes:\n  - {name: two, topics: b, filters: []}\n  \
        - {name: one, concurrency: 4, tags.c: 4}\n";
    let expected = [
        "group = g from base.yaml line 2",
        "apiKey = [hidden] from base.yaml line 3",
        "apiKeyFile = env/key from env/prod.yaml line 2",
        "filters = .offset from env/prod.yaml line 3",
        "app = kept from base.yaml line 8",
        "tags = a=1, b=3 from base.yaml line 6 and from env/prod.yaml line 5",
        "retry.min = 1s from base.yaml line 7",
        "retry.max = 5s from env/prod.yaml line 6",
        "routes[one].name = one from base.yaml line 10",
        "routes[one].topics = a from base.yaml line 11",
        "routes[one].session = s from base.yaml line 13",
        "routes[one].tags = a=1, b=3, c=4 from base.yaml line 6 and from env/prod.yaml line 5",
        "routes[one].concurrency = 4 from env/prod.yaml line 10",
        "routes[two].name = two from env/prod.yaml line 9",
        "routes[two].topics = b from env/prod.yaml line 9",
        "routes[two].filters = [] from env/prod.yaml line 9",
    ];
    let windows = format!("\u{feff}{}", prod.replace('\n', "\r\n"));
    for prod in [prod, &windows] {
        assert_eq!(
            in_force(&[("base.yaml", base), ("env/prod.yaml", prod), ("env/key", "k")]),
            expected
        );
    }
}

#[test]
fn a_route_with_its_own_url_or_login_inherits_no_credential() {
    let routes = "duraton:\n  httpHeaders: {X-Secret: s}\n  routes:\n  - {name: plain, topics: a}\n  \
        - {name: elsewhere, topics: b, url: 'http://127.0.0.1:1'}\n  \
        - {name: own, topics: c, httpHeaders: {X-Own: o}}\n";
    let sent = |route: &str| {
        let line = format!("DURATON_API_KEY=k preview --stdin --route {route}");
        let head = with_files(&[("c.yaml", routes), ("input", "1")], &line).stdout.to_lowercase();
        ["authorization", "x-secret", "x-own", "deliver"].map(|name| head.contains(name))
    };
    assert_eq!(sent("plain"), [true, true, false, true]);
    assert_eq!(sent("elsewhere"), [false, false, false, true]);
    assert_eq!(sent("own"), [true, true, true, true]);

    let oauth = "duraton:\n  group: g\n  oauth: {tokenUrl: 'https://a.test', clientId: i, clientSecret: s}\n  \
        routes: [{name: r, topics: a, oauth.tokenUrl: 'https://b.test'}]\n";
    with_files(&[("c.yaml", oauth)], "check --offline")
        .refused(&["in the route r,", "OAuth also needs"]);
}

#[test]
fn routes_that_clash_or_are_miswritten_are_refused_by_name() {
    let cases: &[(&str, &[&str])] = &[
        ("[{name: a, topics: t}, {name: b, topics: t}]", &["topic t is in the routes a and b"]),
        ("[{name: a, topicPattern: 't.*'}, {name: b, topics: t}]", &["excludeTopics of a"]),
        ("[{name: a, topicPattern: t}, {name: b, topicPattern: t}]", &["same topicPattern"]),
        ("[{name: a, topics: t, poisonTopic: p}, {name: b, topics: p}]", &["b would consume p"]),
        (
            "[{name: a, topics: t, poisonTopic: p}, {name: b, topicPattern: 'p.*'}]",
            &["excludeTopics of b"],
        ),
        (
            "[{name: a, topics: t}, {name: b, topics: p}]\n  poisonTopic: p",
            &["in the route b,", "consumed"],
        ),
        ("[{name: a, topics: t}]\n  topics: u", &["each names its own topics"]),
        ("[{name: a, topics: t, url: '${env:UNSET:-}'}]", &["in the route a,", "is empty"]),
        ("[{name: a, topics: t, url: }]", &["in the route a,", "is empty"]),
        ("[{name: a}]", &["in the route a,", "nothing to read"]),
        ("[{name: a, topics: t}, {topics: u}]", &["line 3", "has no name"]),
        ("[{name: a, topics: t}, {name: a, topics: u}]", &["the route a is already set"]),
        ("[{name: a, topics: t}, {name: 'b c'}]", &["a route's name is"]),
        ("[{name: a, topics: t, group: h}]", &["in the route a,", "move it to the top level"]),
        (
            "[{name: a, topics: t, concurency: 2}]",
            &["in the route a,", "did you mean concurrency?"],
        ),
        (
            "[{name: a, topics: t}, {name: b, topics: u, concurrency: 0}]",
            &["in the route b,", "1 to 1024"],
        ),
        ("[{name: a, topics: t}, {name: b, topics: u}]\n  split: '.['", &["duraton.split"]),
        ("{a: {topics: t}}\n  topics: t", &["takes a list", "- name: NAME"]),
    ];
    for (routes, words) in cases {
        let file = format!("duraton:\n  group: g\n  routes: {routes}\n");
        with_files(&[("c.yaml", &file)], "check --offline").refused(words);
    }
    let file = "duraton: {group: g, routes: [{name: orders, topics: t}]}";
    with_files(&[("c.yaml", file)], "check --offline --route order")
        .refused(&["did you mean orders?"]);
}

#[test]
fn a_flag_that_replaces_a_routes_list_is_warned_of_and_a_routes_map_adds_to_a_variable() {
    let file = "duraton: {routes: [{name: a, topics: t, filters: .key, tags: {b: own}}]}";
    let files = [("c.yaml", file), ("input", "1")];
    let ran =
        with_files(&files, "DURATON_KAFKA_TAG=a=1\nb=2 preview --stdin --route a --filter .value");
    assert!(ran.stderr.contains("replaces the whole list from c.yaml"), "{ran:#?}");
    assert!(ran.stdout.contains(r#""tags":{"a":"1","b":"own"}"#), "{ran:#?}");
}

#[test]
fn a_flag_is_a_default_unless_it_comes_with_the_route() {
    let file = "duraton: {routes: [{name: a, topics: t, app: own}, {name: b, topics: u}]}";
    let line = r#"{"topic":"t","partition":0,"offset":0,"tstype":"create","payload":"1"}"#;
    let preview = |input, flags| {
        with_files(
            &[("c.yaml", file), ("input", input)],
            &format!("preview --stdin --app flag {flags}"),
        )
    };
    let plain = preview(line, "");
    assert!(
        plain.stdout.contains(r#""app":"own""#) && plain.stderr.contains("only a default"),
        "{plain:#?}"
    );
    assert!(preview("1", "--route a").stdout.contains(r#""app":"flag""#));
    assert!(preview("1", "").stderr.contains("choose one with --route"));
}
