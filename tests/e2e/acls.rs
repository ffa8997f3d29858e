//! The access rules in `docs/connecting.md`: each mode runs on exactly those, and misses every one.

use crate::support::{
    Acl, Answer, Launch, Listener, Scene, Topic, kafka_tool, numbers, offsets_in, sent_by,
    side_by_side, strict, unique, wait_until,
};

const MANUAL: &str = include_str!("../../docs/connecting.md");
const OPERATING: &str = include_str!("../../docs/operating.md");

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Topics,
    Pattern,
    Assign,
    Copying,
    ExactlyOnce,
    ToTheEnd,
}

const MODES: [Mode; 6] =
    [Mode::Topics, Mode::Pattern, Mode::Assign, Mode::Copying, Mode::ExactlyOnce, Mode::ToTheEnd];

/// Two partitions of three records, a group and a poison topic, all shut to a new user.
struct Site {
    scene: Scene,
    prefix: String,
    poison: Topic,
    user: String,
}

impl Site {
    fn new() -> Self {
        let (prefix, user) = (unique("shut"), unique("user"));
        let scene = Scene::on(strict().broker.missing_topic(&format!("{prefix}.orders")));
        scene.topic.create(2, &[]);
        (0..2).for_each(|partition| scene.topic.produce_to(partition, numbers(0..3)));
        let poison = strict().broker.topic(1);
        strict().set_password(&user, "right");
        // The broker leaves open whatever has no rule at all.
        let everything = [
            Acl::topic("All", &prefix).prefixed(),
            Acl::topic("All", &poison.name),
            Acl::topic("All", &format!("__duraton-kafka-control-{}", scene.group.name)),
            Acl::group("All", &scene.group.name),
            Acl::group("All", "duraton").prefixed(),
            Acl::transactional_ids("All", &scene.group.name),
            Acl::cluster("All"),
        ];
        strict().add_rules("somebody-else", &everything);
        Self { scene, prefix, poison, user }
    }

    /// The rules in the manual's row that begins with `title`.
    fn documented(&self, title: &str) -> Vec<Acl> {
        let row = MANUAL.lines().find(|line| line.starts_with(&format!("| {title}"))).expect(title);
        let cells: Vec<_> = row.split('|').skip(2).collect();
        let operations = |column: usize| cells[column].split('`').skip(1).step_by(2);
        let source = |operation| match title.contains("pattern") {
            true => Acl::topic(operation, &self.prefix).prefixed(),
            false => Acl::topic(operation, &self.scene.topic.name),
        };
        let group = operations(1).map(|operation| Acl::group(operation, &self.scene.group.name));
        let poison = operations(2).map(|operation| Acl::topic(operation, &self.poison.name));
        let ids = operations(3).map(|it| Acl::transactional_ids(it, &self.scene.group.name));
        operations(0).map(source).chain(group).chain(poison).chain(ids).collect()
    }

    fn rules(&self, mode: Mode) -> Vec<Acl> {
        self.documented(match mode {
            Mode::Topics => "`--topics`",
            Mode::Pattern => "`--topic-pattern`",
            Mode::Assign => "`--assign`",
            Mode::Copying => "`--on-poison commit-and-produce`",
            Mode::ExactlyOnce => "`--poison-exactly-once`",
            Mode::ToTheEnd => "`--exit-at-end`",
        })
    }

    fn launch(&self, command: &[&str], mode: Mode) -> Launch {
        let Scene { topic, group, duraton } = &self.scene;
        let launch = Launch::new(strict().address(Listener::Sasl), &duraton.url())
            .args(command)
            .scram(&self.user, "right");
        if mode == Mode::Assign {
            return launch.args(["--assign", &topic.name]);
        }
        let launch = launch.args(["-G", &group.name, "--topic-refresh", "1s"]).short_session();
        match mode {
            Mode::Pattern => launch.args(["--topic-pattern", &format!("{}.*", self.prefix)]),
            Mode::Copying => launch.args(["-t", &topic.name]).poison_to(&self.poison),
            Mode::ExactlyOnce => {
                self.launch(command, Mode::Copying).args(["--poison-exactly-once"])
            }
            Mode::ToTheEnd => launch.args(["-t", &topic.name, "--exit-at-end"]),
            _ => launch.args(["-t", &topic.name]),
        }
    }

    /// Runs the mode until every record is settled. `missing` is granted once the log has named it.
    fn run(&self, mode: Mode, missing: Option<&Acl>) {
        let Scene { topic, group, duraton } = &self.scene;
        let copies = matches!(mode, Mode::Copying | Mode::ExactlyOnce);
        if copies {
            duraton.answer_offset(1, Answer::status(422));
        }
        let mut connector = self.launch(&[], mode).start();
        if let Some(rule) = missing {
            connector.wait_log(&[&rule.name, rule.operation]);
            let settled = copies.then_some(1);
            assert!((0..2).all(|partition| group.committed(topic, partition) <= settled));
            strict().add_rules(&self.user, std::slice::from_ref(rule));
        }
        for partition in 0..2 {
            duraton.wait_matching(1, |sent| (sent.partition(), sent.offset()) == (partition, 2));
            assert_eq!(offsets_in(&duraton.requests(), partition), [0, 1, 2]);
            if mode != Mode::Assign {
                group.wait_committed(topic, partition, 3);
            }
        }
        if mode == Mode::ToTheEnd {
            connector.expect_exit(0)
        } else {
            connector.stop()
        }
        wait_until("the copies", || self.poison.read(0).len() == if copies { 2 } else { 0 });
        if missing.is_none() {
            assert_eq!(connector.lines(&["authoriz"]), [""; 0]);
        }
    }

    /// Grants all of `rules` but the one at `index`, which it returns.
    fn grant_all_but(&self, mut rules: Vec<Acl>, index: usize) -> Option<Acl> {
        let missing = (index < rules.len()).then(|| rules.remove(index));
        strict().add_rules(&self.user, &rules);
        missing
    }
}

#[test]
fn each_mode_runs_on_its_documented_rules() {
    side_by_side(MODES, |mode| {
        let site = Site::new();
        strict().add_rules(&site.user, &site.rules(mode));
        site.run(mode, None);
    });
}

#[test]
fn each_documented_rule_is_named_while_it_is_missing_and_nothing_is_lost() {
    let sample = Site::new();
    let cases = MODES.map(|mode| (0..sample.rules(mode).len()).map(move |index| (mode, index)));
    side_by_side(cases.into_iter().flatten(), |(mode, index)| {
        let site = Site::new();
        let missing = site.grant_all_but(site.rules(mode), index);
        site.run(mode, missing.as_ref());
    });
}

#[test]
fn two_members_run_to_the_end_on_the_documented_rules() {
    let site = Site::new();
    strict().add_rules(&site.user, &site.rules(Mode::ToTheEnd));
    let Scene { topic, group, duraton } = &site.scene;
    duraton.answer(|_| Answer::status(503));
    let mut members = ["first", "second"].map(|name| {
        let member = site.launch(&[], Mode::ToTheEnd).args(["--app", name]).start();
        duraton.wait_matching(1, |request| sent_by(request, name));
        member
    });
    duraton.accept_all();

    for (partition, member) in (0..).zip(&mut members) {
        member.expect_exit(0);
        assert_eq!(member.lines(&["authoriz"]), [""; 0]);
        group.wait_committed(topic, partition, 3);
        assert_eq!(offsets_in(&duraton.accepted(), partition), [0, 1, 2]);
    }
}

#[test]
fn check_passes_on_its_documented_rules_and_names_each_that_is_missing() {
    let count = Site::new().documented("`check`").len();
    side_by_side(0..=count, |index| {
        let site = Site::new();
        let missing = site.grant_all_but(site.documented("`check`"), index);
        site.scene.duraton.answer(|_| {
            Answer::status(200).header("Content-Type", "application/json").body(r#"{"events":[]}"#)
        });
        let mut check = site.launch(&["check"], Mode::Copying).start();
        let fatal = missing.as_ref().is_some_and(|rule| rule.operation != "DescribeConfigs");
        check.expect_exit(fatal.into());
        let report = check.stdout();
        let complaints: Vec<_> = report
            .lines()
            .filter(|line| line.contains("FAIL") || line.contains("lacks DescribeConfigs"))
            .collect();
        assert_eq!(complaints.is_empty(), missing.is_none());
        if let Some(rule) = missing {
            assert!(complaints.iter().all(|line| line.contains(&rule.name)), "{rule:?}");
            assert!(report.contains(rule.operation), "{rule:?} is not named");
        }
    });
}

#[test]
fn check_probes_the_right_to_transactions() {
    side_by_side([true, false], |granted| {
        let site = Site::new();
        let rules = site.rules(Mode::ExactlyOnce);
        let missing = site.grant_all_but(rules.clone(), rules.len() - usize::from(!granted));
        site.scene.duraton.answer(|_| Answer::status(200).body("{}"));
        let mut check = site.launch(&["check"], Mode::ExactlyOnce).start();
        check.expect_exit((!granted).into());
        let report = check.stdout();
        let line = report.lines().find(|line| line.contains(" transactions ")).unwrap();
        assert_eq!(line.contains("FAIL"), missing.is_some(), "{report}");
        assert!(line.contains(&format!("duraton-kafka:{}:", site.scene.group.name)), "{report}");
    });
}

#[test]
fn the_manual_s_commands_grant_enough() {
    let site = Site::new();
    let block = MANUAL.split("```sh\n").find(|block| block.starts_with("kafka-acls.sh")).unwrap();
    let section = block.split("```").next().unwrap();
    let commands = section
        .replace("\\\n", "")
        .replace("\"$BROKERS\" --command-config admin.properties", strict().broker.address())
        .replace("User:connector", &format!("User:{}", site.user))
        .replace("orders-connector", &site.scene.group.name)
        .replace("refused-orders", &site.poison.name)
        .replace("--topic orders", &format!("--topic {}", site.scene.topic.name));
    for command in commands.lines().filter_map(|line| line.strip_prefix("kafka-acls.sh ")) {
        kafka_tool("AclCommand", &command.split_whitespace().collect::<Vec<_>>());
    }
    site.run(Mode::Copying, None);
}

impl Site {
    /// The rules in the row for orders that begins with `title`.
    fn for_orders(&self, title: &str) -> Vec<Acl> {
        let mut table = OPERATING.lines().skip_while(|line| !line.starts_with("| the connector |"));
        let row = table.find(|line| line.starts_with(&format!("| {title}"))).expect(title);
        let cells: Vec<_> = row.split('|').skip(2).collect();
        let operations = |column: usize| cells[column].split('`').skip(1).step_by(2);
        let source = operations(0).map(|it| Acl::topic(it, &self.scene.topic.name));
        let group = operations(1).map(|it| Acl::group(it, &self.scene.group.name));
        source.chain(group).chain(operations(2).map(|it| Acl::topic(it, &self.control()))).collect()
    }

    fn control(&self) -> String {
        format!("{}.control", self.prefix)
    }

    fn as_user(&self, user: &str, line: &str) -> Launch {
        let launch = Launch::new(strict().address(Listener::Sasl), &self.scene.duraton.url());
        let names = [
            "-G",
            &self.scene.group.name,
            "-t",
            &self.scene.topic.name,
            "--control-topic",
            &self.control(),
        ];
        launch.args(line.split_whitespace()).args(names).scram(user, "right").short_session()
    }

    fn user_with(&self, rules: &[Acl]) -> String {
        let user = unique("user");
        strict().set_password(&user, "right");
        strict().add_rules(&user, rules);
        user
    }
}

#[test]
fn orders_take_the_documented_rules_and_a_member_that_may_not_read_them_waits() {
    let site = Site::new();
    let Scene { topic, group, duraton } = &site.scene;
    duraton.answer(|it| Answer::status(if it.offset() == 1 { 500 } else { 202 }));
    let [watcher, pauser, skipper] =
        ["`status`", "`pause`", "`skip`"].map(|it| site.user_with(&site.for_orders(it)));
    let mut member = site.as_user(&site.user_with(&site.for_orders("the connector")), "").start();
    (0..2).for_each(|partition| group.wait_committed(topic, partition, 1));
    let run = |user: &str, line: &str, exit| {
        let mut command = site.as_user(user, line).start();
        command.expect_exit(exit);
        command
    };
    run(&watcher, "pause", 1).wait_log(&["Create"]);
    run(&skipper, &format!("skip {}:0:1 --execute", topic.name), 0);
    group.wait_committed(topic, 0, 3);
    run(&watcher, "pause", 1).wait_log(&["not authorized", "Write"]);
    run(&pauser, "pause --reason why", 0);
    assert!(run(&watcher, "status", 0).stdout().contains(": why"));
    run(&pauser, "resume", 0);
    member.stop();

    duraton.accept_all();
    strict().add_rules(&site.user, &site.rules(Mode::Topics));
    let blind = site.as_user(&site.user, "--stall-warning 1s").start();
    blind.wait_log(&["cannot read the group's orders", "nothing is sent", "Read"]);
    wait_until("the stall", || {
        run(&watcher, "status", 0).stdout().contains("waiting for the group's orders")
    });
    assert_eq!(group.committed(topic, 1), Some(1));
    strict().add_rules(&site.user, &[Acl::topic("Read", &site.control())]);
    group.wait_committed(topic, 1, 3);
}
