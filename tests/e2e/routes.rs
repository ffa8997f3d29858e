//! Routes: several sets of topics, each with its own settings, in one process.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    Answer, ConfigFile, Duraton, Launch, Operator, Request, Scene, numbers, shared, unique,
};

fn with_routes(scene: &Scene, routes: Value) -> (ConfigFile, Launch) {
    let file = ConfigFile::new(&json!({"group": scene.group.name, "routes": routes}).to_string());
    let launch = file.given_to(scene.bare_connector());
    (file, launch)
}

#[track_caller]
fn printed(launch: &Launch, line: &str, exit: i32) -> String {
    let mut command = launch.clone().args(line.split(' ')).start();
    command.expect_exit(exit);
    command.stdout()
}

#[test]
fn the_documented_shop_runs_in_both_environments_and_every_command_knows_its_routes() {
    let poison = shared().missing_topic("shop.dlq");
    poison.create(1, &[]);
    for (name, values) in [
        ("orders", &[r#"{"status":"paid"}"#, "{}"][..]),
        ("refunds", &[r#"{"status":"refunded"}"#]),
        ("baskets.eu", &[r#"{"lines":[{"sku":"a"},{"sku":"b"}]}"#]),
        ("baskets.us", &[r#"{"lines":[{"sku":"c"}]}"#]),
        ("clicks", &[r#"{"bot":true}"#, "not JSON", "{}"]),
        ("audit", &["ada logged in"]),
    ] {
        let topic = shared().missing_topic(&format!("shop.{name}"));
        topic.create(1, &[]);
        topic.produce(values.iter().copied());
    }
    for (environment, audit_key) in [("staging", None), ("prod", Some("Bearer audit-key"))] {
        let (shop, audit) = (Duraton::start(), Duraton::start());
        let local = json!({"routes": [{"name": "audit", "url": audit.url()}]});
        let local = ConfigFile::new(&local.to_string());
        let file = |name| format!("{}/docs/shop/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        let launch = Launch::new(shared().address(), &shop.url())
            .args(["-c", &file("base"), "-c", &file(environment), "-c", local.path()])
            .env("SHOP_KEY", "shop-key")
            .env("AUDIT_KEY", "audit-key");
        let run = launch.run_to_end();
        run.wait_log(&["poison record, copied to shop.dlq", "route=orders"]);
        run.wait_log(&["poison record, discarded", "route=clicks"]);

        let names = |it: &Duraton| {
            BTreeSet::from_iter(it.requests().iter().map(|it| it.json()["name"].to_string()))
        };
        let expected =
            ["order.paid", "order.refunded", "line.a", "line.b", "line.c", "shop.clicks"];
        assert_eq!(names(&shop), expected.map(|name| json!(name).to_string()).into());
        assert!(
            shop.requests().iter().all(|it| it.header("authorization") == Some("Bearer shop-key"))
        );
        let [entry] = &audit.requests()[..] else { panic!("one request for the audit") };
        assert_eq!(entry.header("authorization"), audit_key);
        assert_eq!(entry.json()["data"], "ada logged in");
        assert_eq!(entry.json()["tags"], json!({"team": "shop", "env": environment}));

        let preview = printed(&launch, "preview --route baskets", 0);
        assert!(preview.contains("shop.baskets.eu:0:0#1  deliver  route baskets"), "{preview}");
        assert!(!preview.contains("shop.orders"), "{preview}");
        let explained = printed(&launch, "explain shop.clicks:0:0 --json", 0);
        assert!(
            explained.contains(r#""route":"clicks""#)
                && explained.contains(r#""verdict":"filtered""#)
        );
        let unrouted = printed(&launch, "explain shop.dlq:0:0", 0);
        assert!(unrouted.contains("No route takes the topic shop.dlq"), "{unrouted}");

        printed(&launch, "replay --route baskets", 0);
        assert_eq!(shop.count(), 6);
        printed(&launch, "replay --route orders --event-name fixed", 0);
        assert_eq!(shop.requests()[6].json()["name"], "fixed");

        audit.answer(|_| Answer::status(401));
        shop.answer(|_| Answer::status(200).body("{}"));
        let checked: Value = serde_json::from_str(&printed(&launch, "check --json", 1)).unwrap();
        let failed =
            checked["probes"].as_array().unwrap().iter().filter(|it| it["status"] == "fail");
        assert_eq!(Vec::from_iter(failed.map(|it| &it["name"])), ["GET /events?limit=1 (audit)"]);
        printed(&launch, "check --route orders,clicks", 0);
    }
    assert_eq!(poison.read(0).len(), 2);
}

#[test]
fn a_route_that_hangs_or_is_held_uses_up_nothing_of_another() {
    let (scene, [hung, held]) = (Scene::new(1), [(); 2].map(|()| Scene::with(numbers(0..100))));
    hung.duraton.answer(|_| Answer::Hang);
    held.duraton.answer(|_| Answer::status(400));
    let route =
        |name, it: &Scene| json!({"name": name, "topics": it.topic.name, "url": it.duraton.url()});
    let (_file, launch) = with_routes(
        &scene,
        json!([route("well", &scene), route("hung", &hung), route("held", &held)]),
    );
    let flags = ["--concurrency", "8", "--max-in-flight", "3", "--request-timeout", "1h"];
    let (connector, operator) = Operator::start(&launch.args(flags));
    hung.duraton.wait_requests(4);
    connector.wait_log(&["held here", "route=held"]);

    let valve = crate::support::Valve::on(&scene.duraton, |_| true);
    scene.topic.produce(numbers(0..100));
    scene.duraton.wait_requests(4);
    valve.open();
    scene.wait_committed(100);
    assert_eq!(operator.status_of(&held.topic.name)["route"], "held");
    let table = operator.run("status").expect(0, "ROUTE");
    assert!(table.lines().any(|line| line.ends_with(" well")), "{table}");
    operator.scrape().expect(&[(&format!("route_info route=hung topic={}", hung.topic.name), 1)]);
}

#[test]
fn a_halt_in_one_route_stops_the_process() {
    let (scene, other) = (Scene::with(["not JSON"]), shared().topic(1));
    let routes = json!([
        {"name": "strict", "topics": scene.topic.name, "onPoison": "halt"},
        {"name": "other", "topics": other.name},
    ]);
    let (_file, launch) = with_routes(&scene, routes);
    let mut connector = launch.start();
    connector.expect_exit(3);
    connector.wait_log(&["halting", "route=strict"]);
}

#[test]
fn of_two_patterns_the_first_takes_a_topic_with_one_warning() {
    let (scene, stem) = (Scene::new(1), unique("both"));
    let topics = ["a", "b"].map(|end| shared().missing_topic(&format!("{stem}-{end}")));
    for topic in &topics {
        topic.create(1, &[]);
        topic.produce(["1"]);
    }
    let routes = json!([
        {"name": "first", "topicPattern": format!("{stem}-a"), "app": "first"},
        {"name": "second", "topicPattern": format!("{stem}-.*"), "app": "second"},
    ]);
    let (_file, launch) = with_routes(&scene, routes);
    let run = launch.run_to_end();
    assert_eq!(run.lines(&["WARN", &topics[0].name, "routes first and second"]).len(), 1);
    let app = |it: &Request| (it.topic(), it.json()["app"].as_str().unwrap().to_owned());
    let expected =
        [(topics[0].name.clone(), "first".into()), (topics[1].name.clone(), "second".into())];
    assert_eq!(BTreeSet::from_iter(scene.duraton.requests().iter().map(app)), expected.into());
    assert!(!printed(&launch, "preview --route second", 0).contains(&topics[0].name));
}
