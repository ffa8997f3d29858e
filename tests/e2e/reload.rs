//! SIGHUP, `reload` and `POST /reload`.

use std::net::TcpListener;

use serde_json::Value;

use crate::split::parts;
use crate::support::{
    Answer, ConfigFile, Connector, Duraton, Launch, Operator, Request, Scene, Valve, keyed,
    numbers, shared, side_by_side, sorted, wait_until,
};

struct Reloadable {
    file: ConfigFile,
    /// What every version of the file has.
    base: String,
    connector: Connector,
    operator: Operator,
}

impl Reloadable {
    fn start(scene: &Scene, settings: &str) -> Self {
        let (url, topic) = (scene.duraton.url(), &scene.topic.name);
        let base = format!("group: {}, topics: {topic}, url: '{url}'", scene.group.name);
        let file = ConfigFile::new(&format!("{{{base}, {settings}}}"));
        let launch = file.given_to(Launch::new(scene.topic.cluster.address(), ""));
        let (connector, operator) = Operator::start(&launch);
        Self { file, base, connector, operator }
    }

    fn write(&self, settings: &str) {
        self.file.write(&format!("{{{}, {settings}}}", self.base));
    }

    #[track_caller]
    fn reload(&self, settings: &str) {
        self.write(settings);
        assert_eq!(self.operator.run("reload").expect(0, ""), "reloaded the settings\n");
    }

    #[track_caller]
    fn expect_no_rebalance(&self) {
        self.operator.scrape().expect(&[("rebalances_total", 1)]);
    }
}

fn data(requests: &[Request]) -> Vec<String> {
    requests.iter().map(|it| it.raw("data").unwrap().into()).collect()
}

#[test]
fn each_way_to_ask_changes_the_next_record_and_nothing_else() {
    let scene = Scene::with(["1"]);
    let mut it = Reloadable::start(&scene, "app: a");
    scene.wait_committed(1);
    let asks: [&dyn Fn(); 3] = [
        &|| _ = it.operator.run("reload").expect(0, "reloaded"),
        &|| assert_eq!(it.operator.code("POST /reload"), 200),
        &|| {
            it.connector.signal(libc::SIGHUP);
            wait_until("a third reload", || it.connector.lines(&["reloaded"]).len() == 3);
        },
    ];
    for (number, ask) in (2..).zip(asks) {
        it.write(&format!("transforms: '.value * {number}'"));
        ask();
        scene.topic.produce(["1"]);
        scene.wait_committed(number);
    }
    assert_eq!(data(&scene.duraton.requests()), ["1", "2", "3", "4"]);
    it.expect_no_rebalance();
    it.connector.stop();
}

#[test]
fn a_bad_file_changes_nothing_and_everything_says_why() {
    let scene = Scene::with(["1"]);
    let it = Reloadable::start(&scene, "transforms: '.value + 1'");
    let base = &it.base;
    for (text, why) in [
        (format!("duraton: {{{base}, transform: x}}"), "did you mean duraton.transforms"),
        (format!("duraton: {{{base}, transforms: '.value +'}}"), "expected a value"),
        (format!("duraton: {{{base}"), "not valid YAML"),
        (String::new(), "topics"),
        (
            format!("duraton: {{{}}}", base.replace("group: ", "group: x")),
            "duraton.group (--group) has changed",
        ),
        (format!("duraton: {{{base}, log.format: json}}"), "takes a restart"),
        (format!("duraton: {{{base}}}\nkafka: {{group.instance.id: a}}"), "takes a restart"),
        (format!("duraton: {{{base}}}\nkafka: {{security.protocol: ssl}}"), "cannot reach Kafka"),
    ] {
        it.file.write_whole(&text);
        it.operator.run("reload").expect(2, why);
        it.connector.wait_log(&["ERROR", "reload is refused", why]);
        it.operator.scrape().expect(&[("reload_failed", 1)]);
        it.operator.run("status").expect(0, "the last reload was refused");
    }
    scene.topic.produce(["5"]);
    scene.wait_committed(2);
    assert_eq!(data(&scene.duraton.requests()), ["2", "6"]);
    it.reload("");
    it.operator.scrape().expect(&[("reload_failed", 0)]);
    it.expect_no_rebalance();
}

#[test]
fn a_file_that_is_cut_short_is_refused_even_where_the_flags_would_do() {
    let (scene, file) = (Scene::abc(), ConfigFile::new("{filters: 'false'}"));
    let (_connector, operator) = Operator::start(&file.given_to(scene.connector()));
    for text in ["", "duraton:\n"] {
        file.write_whole(text);
        operator.run("reload").expect(2, "may be half written");
    }
}

#[test]
fn a_part_that_could_not_be_made_is_sent_once_the_transform_is_fixed() {
    let scene = Scene::with([r#"["a",1,"stuck"]"#]);
    scene.duraton.answer(|it| match it.json()["data"] == "STUCK" {
        true => Answer::status(500),
        false => Answer::accept(),
    });
    let it = Reloadable::start(&scene, "split: '.value[]', transforms: '.value | ascii_upcase'");
    scene.duraton.wait_requests(2);
    it.reload("split: '.value[]'");
    scene.wait_committed(1);
    assert_eq!(parts(&scene.duraton.accepted()), "0#0 0#1 0#2");
}

#[test]
fn it_is_guarded_like_a_pause_and_needs_a_file() {
    let scene = Scene::abc();
    let it = Reloadable::start(&scene, "admin.token: t0ken");
    assert_eq!(it.operator.code("POST /reload"), 401);
    assert_eq!(it.operator.ask("POST /reload", &["Authorization: Bearer t0ken"]).0, 200);
    assert_eq!(it.operator.code("GET /reload"), 405);
    let (_connector, operator) = Operator::start(&Scene::abc().connector());
    operator.run("reload").expect(1, "no config file");
}

#[test]
fn a_fixed_transform_or_a_new_filter_frees_a_stalled_or_a_held_record() {
    let cases = [
        (500, "transforms: '\"good\"'", 12),
        (422, "transforms: '\"good\"'", 12),
        (422, "filters: 'false'", 0),
    ];
    side_by_side(cases, |(status, fix, accepted)| {
        let scene = Scene::with(numbers(0..12));
        scene.duraton.answer(move |it| match it.json()["data"] == "good" {
            true => Answer::accept(),
            false => Answer::status(status),
        });
        let it = Reloadable::start(&scene, "");
        it.connector.wait_log(&[if status == 500 { "failed" } else { "held here" }]);
        it.reload(fix);
        scene.wait_committed(12);
        let offsets = sorted(scene.duraton.accepted().iter().map(Request::offset).collect());
        assert_eq!(offsets, Vec::from_iter(0..accepted));
        assert!(it.connector.lines(&["poison record"]).is_empty());
        it.expect_no_rebalance();
    });
}

#[test]
fn a_new_poison_topic_frees_a_hold_and_keeps_every_record() {
    let (scene, poison) = (Scene::with(numbers(0..12)), shared().topic(1));
    scene.duraton.answer(|_| Answer::status(422));
    let it = Reloadable::start(&scene, "");
    it.connector.wait_log(&["held here"]);
    it.reload(&format!("poisonTopic: {}", poison.name));
    scene.wait_committed(12);
    assert_eq!(poison.read(0).len(), 12);
    it.expect_no_rebalance();
}

#[test]
fn a_request_in_flight_ends_at_the_old_destination_and_the_next_goes_to_the_new() {
    let (scene, other) = (Scene::abc(), Duraton::start());
    let valve = Valve::on(&scene.duraton, |_| true);
    let mut it = Reloadable::start(&scene, "apiKey: old");
    scene.duraton.wait_requests(1);
    it.base = it.base.replace(&scene.duraton.url(), &other.url());
    it.reload("apiKey: new");
    valve.open();
    scene.wait_committed(3);
    assert_eq!((scene.duraton.offsets(), other.offsets()), (vec![0], vec![1, 2]));
    assert_eq!(other.requests()[0].header("authorization"), Some("Bearer new"));
    it.expect_no_rebalance();
}

#[test]
fn more_concurrency_lets_other_keys_pass_a_stuck_one_and_less_keeps_what_is_done() {
    let scene = Scene::with(keyed("abab"));
    scene.duraton.answer_offset(0, Answer::status(503));
    let it = Reloadable::start(&scene, "");
    scene.duraton.wait_requests(2);
    it.reload("concurrency: 4");
    scene.duraton.wait_accepted(2);
    it.reload("concurrency: 1");
    scene.topic.produce(keyed("c"));
    scene.duraton.wait_more(5);
    scene.duraton.accept_all();
    scene.wait_committed(5);
    let accepted = Vec::from_iter(scene.duraton.accepted().iter().map(Request::offset));
    assert_eq!(accepted, [1, 3, 0, 2, 4]);
    it.expect_no_rebalance();
}

#[test]
fn a_wait_for_the_old_rate_limit_ends() {
    let scene = Scene::abc();
    let it = Reloadable::start(&scene, "rateLimit: 0.001");
    scene.wait_committed(1);
    it.reload("");
    scene.wait_committed(3);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2]);
}

#[test]
fn a_record_with_an_accepted_part_keeps_its_split_and_takes_the_new_transform() {
    side_by_side(["", ", bufferMemory: 8MiB"], |new_clients| {
        let scene = Scene::with(["[1,2,3]", "[4,5]"]);
        scene.duraton.answer(|it| {
            if it.json()["data"] == 2 { Answer::status(500) } else { Answer::accept() }
        });
        let it = Reloadable::start(&scene, "split: '.value[]'");
        scene.duraton.wait_requests(3);
        it.write(&format!("split: '.value | reverse[]', transforms: '.value * 10'{new_clients}"));
        it.operator.run("reload").expect(0, "reloaded");
        scene.wait_committed(2);
        let accepted = scene.duraton.accepted();
        assert_eq!(parts(&accepted), "0#0 0#1 0#2 1#0 1#1");
        assert_eq!(data(&accepted), ["1", "20", "30", "50", "40"]);
    });
}

#[test]
fn a_new_topic_starts_where_from_says_and_a_dropped_one_is_read_no_more() {
    let (scene, added) = (Scene::new(1), shared().topic(1));
    added.produce(["0", "1"]);
    let mut it = Reloadable::start(&scene, "from: latest");
    it.connector.wait_log(&["assigned"]);
    scene.topic.produce(["0"]);
    scene.wait_committed(1);
    it.base = it.base.replace(&scene.topic.name, &added.name);
    it.write("from: committed");
    it.operator.run("reload").expect(2, "has no commit on");

    it.write("from: latest");
    let answer: Value =
        serde_json::from_str(&it.operator.run("reload --json").expect(0, "")).unwrap();
    assert_eq!((&answer["reloaded"], &answer["rebalances"]), (&true.into(), &true.into()));
    scene.topic.produce(["1"]);
    it.connector.wait_log(&["assigned", &added.name]);
    added.produce(["2"]);
    scene.group.wait_committed(&added, 0, 3);
    let ids = Vec::from_iter(scene.duraton.requests().iter().map(Request::dedupe_id));
    assert_eq!(ids, [format!("{}:0:0", scene.topic.name), format!("{}:0:2", added.name)]);
}

#[test]
fn a_start_that_waits_for_the_wrong_broker_goes_on_once_that_is_corrected() {
    let (scene, silent) = (Scene::abc(), TcpListener::bind("127.0.0.1:0").unwrap());
    let file = ConfigFile::new(&format!("{{brokers: '{}'}}", silent.local_addr().unwrap()));
    let launch = Launch::new("", &scene.duraton.url()).args([
        "-G",
        &scene.group.name,
        "-t",
        &scene.topic.name,
    ]);
    let (_connector, operator) = Operator::start(&file.given_to(launch));
    file.write(&format!("{{brokers: '{}'}}", scene.topic.cluster.address()));
    operator.run("reload").expect(0, "new Kafka clients");
    scene.wait_committed(3);
}
