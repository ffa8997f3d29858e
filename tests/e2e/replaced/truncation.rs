//! A broker that returns with less than it had.

use std::fs::File;
use std::sync::Mutex;

use super::{Deduping, values};
use crate::support::{Broker, BrokerSpec, Connector, KAFKA_4, Launch, side_by_side};

#[derive(Clone, Copy, Debug, PartialEq)]
enum During {
    Running,
    Assigned,
    /// It learns of the truncation only once the new records are there.
    Frozen,
    Stopped,
    /// It is stopped, and the group is rewound before it starts.
    Reset,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    during: During,
    concurrency: &'static str,
    /// Of the 10 that were delivered. With all, it is a clean change of leader.
    kept: i64,
    new: i64,
}

struct Trial {
    case: Case,
    scene: Deduping,
    launch: Launch,
    connector: Option<Connector>,
    segment: File,
    kept_bytes: u64,
}

/// All cases share one restart of the broker.
#[test]
fn the_records_that_take_lost_offsets_count_and_a_clean_restart_marks_nothing() {
    use During::*;
    let cases = [
        (Running, "1", 5, 8),
        (Running, "8", 5, 8),
        (Assigned, "1", 5, 8),
        (Frozen, "1", 5, 5),
        (Stopped, "1", 5, 8),
        (Stopped, "8", 5, 8),
        (Stopped, "1", 5, 5),
        (Stopped, "1", 5, 2),
        (Reset, "1", 5, 8),
        (Running, "1", 10, 8),
        (Stopped, "1", 10, 8),
    ];
    let broker = BrokerSpec::new(KAFKA_4).start();
    let cases =
        cases.map(|(during, concurrency, kept, new)| Case { during, concurrency, kept, new });
    let trials = cases.map(|case| Mutex::new(deliver(&broker, case)));
    broker.kill();
    for trial in &trials {
        let trial = trial.lock().unwrap();
        trial.segment.set_len(trial.kept_bytes).unwrap();
        if trial.case.during == Frozen {
            trial.connector.as_ref().unwrap().signal(libc::SIGSTOP);
        }
    }
    broker.restart();
    side_by_side(cases.iter().enumerate(), |(index, _)| go_on(&mut trials[index].lock().unwrap()));
}

fn deliver(broker: &Broker, case: Case) -> Trial {
    let scene = Deduping::on(broker.topic(1));
    scene.topic.produce(values("old", 0..case.kept));
    let path = broker.dir().join(format!("data/{}-0/{:020}.log", scene.topic.name, 0));
    let segment = File::options().write(true).open(path).unwrap();
    let kept_bytes = segment.metadata().unwrap().len();
    scene.topic.produce(values("old", case.kept..10));

    let launch = match case.during {
        During::Assigned => scene.bare_connector().args(["--assign", &scene.topic.name]),
        _ => scene.connector(),
    };
    let launch = launch.args(["--concurrency", case.concurrency]);
    let mut connector = launch.start();
    scene.wait_started("old", 10);
    if case.during != During::Assigned {
        scene.wait_committed(10);
    }
    let runs = !matches!(case.during, During::Stopped | During::Reset);
    if !runs {
        connector.stop();
    }
    Trial { case, scene, launch, connector: runs.then_some(connector), segment, kept_bytes }
}

fn go_on(trial: &mut Trial) {
    let Trial { case, scene, launch, connector, .. } = trial;
    let offsets = case.kept..case.kept + case.new;
    assert_eq!(scene.topic.end(0), case.kept);
    scene.topic.produce(values("new", 0..case.new));

    let connector = match connector {
        Some(connector) => {
            connector.signal(libc::SIGCONT);
            scene.wait_started("new", case.new as usize);
            connector.stop();
            connector
        }
        None => {
            let (previewed, shown) = (scene.previewed_ids(), scene.json("offsets show"));
            let shown = &shown["partitions"][0];
            assert_eq!(previewed, scene.ids(shown["mark"].as_str(), offsets.clone()));
            assert_eq!(
                (&shown["nextOffset"], &shown["lag"]),
                (&case.kept.into(), &case.new.into())
            );
            let (last_kept, first_new) = (scene.explain(4, ""), scene.explain(case.kept, ""));
            assert_eq!(last_kept["verdict"], "committed");
            assert_eq!(last_kept["dedupeId"], format!("{}:0:4", scene.topic.name));
            assert_eq!(first_new["verdict"], "next-in-line");
            assert!(previewed.contains(first_new["dedupeId"].as_str().unwrap()));
            if case.during == During::Reset {
                let plan = scene.json("offsets reset --to earliest --execute");
                assert_eq!(plan["partitions"][0]["from"], case.kept);
            }
            let connector = connector.insert(launch.run_to_end());
            assert_eq!(scene.started_ids("new"), previewed);
            connector
        }
    };

    let mark = (case.kept < 10).then(|| scene.mark("new"));
    assert_eq!(scene.started_ids("new"), scene.ids(mark.as_deref(), offsets.clone()));
    assert_eq!(scene.started_ids("old"), scene.ids(None, 0..10));
    let is_told = case.kept < 10 && case.during != During::Reset;
    assert_eq!(connector.lines(&["truncated", "mark"]).len(), usize::from(is_told));
    assert_eq!(connector.lines(&["answered deduped"]).is_empty(), case.during != During::Reset);
    if case.during != During::Assigned {
        // The restart finds the same mark, and no second truncation.
        scene.topic.produce(values("new", case.new..case.new + 1));
        launch.run_to_end();
        let offsets = offsets.start..offsets.end + 1;
        assert_eq!(scene.started_ids("new"), scene.ids(mark.as_deref(), offsets));
        assert!(scene.group.commit_details(&scene.topic, 0).0 > 0, "the commit has the new epoch");
    }
}
