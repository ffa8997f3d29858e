//! What is measured, and the targets. A new row of the table is a new entry in `all`.

use std::time::Duration;

use crate::orders::{FILTER, MASK_AT_ANY_DEPTH, REGEX_MASK, TRANSFORM};
use crate::records::{Form, Topic};
use crate::results::Metric::{self, *};

pub struct Work {
    pub name: &'static str,
    pub title: &'static str,
    pub load: Load,
    pub https: bool,
    /// How long the endpoint holds each request.
    pub delay: Duration,
    pub runs: Vec<Run>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// The program works through a backlog.
    Drain,
    /// A backlog warms the program, and then `Run::paced` records come at 1,000 a second.
    Paced,
    /// The endpoint answers 503.
    Stall,
    /// The program works through a backlog, and then nothing comes.
    Idle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Connector,
    Camel,
    Connect,
    ParallelConsumer,
    /// This many loops of HTTP requests, without Kafka.
    Bare(usize),
}

#[derive(Clone, Copy)]
pub struct Run {
    pub label: &'static str,
    pub program: Program,
    pub topic: Topic,
    /// For the connector.
    pub flags: &'static [&'static str],
    /// The connector listens, and its metrics are fetched each second.
    pub scraped: bool,
    /// Ends the run after this many records, short of the topic's end.
    pub first: Option<usize>,
    pub paced: usize,
    /// The round trip to the broker, in milliseconds.
    pub distance: u64,
    /// The endpoint fails every record of one key.
    pub has_stuck_key: bool,
    /// The connector also reads this topic, and the endpoint fails all of its records.
    pub beside: Option<Topic>,
    /// The topic is made once the connector is running.
    pub comes_late: bool,
    /// The endpoint refuses every record, and the connector copies them to a poison topic.
    pub is_refused: bool,
    /// Each topic of a spread one has a route of its own.
    pub has_routes: bool,
    /// A JVM's largest heap in MB, unless it may choose.
    pub heap: Option<u32>,
}

/// Bounds a run's median, or its ratio to the median of the run `against`.
pub struct Target {
    pub run: &'static str,
    pub metric: Metric,
    pub against: Option<&'static str>,
    pub bound: Bound,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    Above(f64),
    AtMost(f64),
    Below(f64),
}

impl Run {
    fn new(label: &'static str, program: Program, topic: Topic) -> Self {
        Self {
            label,
            program,
            topic,
            flags: &[],
            scraped: false,
            first: None,
            paced: 0,
            distance: 0,
            has_stuck_key: false,
            beside: None,
            comes_late: false,
            is_refused: false,
            has_routes: false,
            heap: program.heap(),
        }
    }

    /// A peer with the heap that its JVM chooses, to show what the smaller one costs.
    fn uncapped(label: &'static str, program: Program, topic: Topic) -> Self {
        Self { heap: None, ..Self::new(label, program, topic) }
    }

    fn bare(loops: usize, topic: Topic, records: usize) -> Self {
        Self { first: Some(records), ..Self::new(BARE, Program::Bare(loops), topic) }
    }

    pub fn answers_to(&self, name: &str) -> bool {
        name == self.label || name == self.program.name()
    }

    pub fn stretch(&mut self, factor: f64) {
        let stretched = |count: usize| (count as f64 * factor).ceil() as usize;
        let topic = &mut self.topic;
        topic.records = stretched(topic.records).max(1).next_multiple_of(topic.busy);
        self.first = self.first.map(|first| stretched(first).max(8).min(topic.records));
        self.paced = stretched(self.paced);
    }
}

impl Program {
    /// The smallest that was found to cost under a tenth of the rate.
    fn heap(self) -> Option<u32> {
        match self {
            Self::Camel | Self::Connect => Some(256),
            Self::ParallelConsumer => Some(64),
            Self::Connector | Self::Bare(_) => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Connector => "duraton-kafka",
            Self::Camel => "camel",
            Self::Connect => "connect",
            Self::ParallelConsumer => "parallel-consumer",
            Self::Bare(_) => "bare",
        }
    }
}

pub const OURS: &str = "duraton-kafka";
pub const CAMEL: &str = "Camel";
pub const CONNECT: &str = "Kafka Connect";
const BARE: &str = "bare HTTP";
pub const PARALLEL: &str = "Parallel Consumer";

fn ratio(run: &'static str, metric: Metric, bound: Bound, against: &'static str) -> Target {
    Target { run, metric, against: Some(against), bound }
}

fn limit(run: &'static str, metric: Metric, bound: Bound) -> Target {
    Target { run, metric, against: None, bound }
}

fn work(name: &'static str, title: &'static str, runs: Vec<Run>, targets: Vec<Target>) -> Work {
    Work { name, title, load: Load::Drain, https: false, delay: Duration::ZERO, runs, targets }
}

/// One busy partition beside 199 idle ones, against itself alone, at three distances.
fn among_idle(
    name: &'static str,
    title: &'static str,
    flags: &'static [&'static str],
    share: f64,
) -> Work {
    let pairs =
        [(0, "0 ms", "0 ms, alone"), (20, "20 ms", "20 ms, alone"), (50, "50 ms", "50 ms, alone")];
    let (alone, mut runs) = (Topic::new(1, 48_000), Vec::new());
    for (distance, among, by_itself) in pairs {
        for (label, topic) in [(among, Topic { partitions: 200, ..alone }), (by_itself, alone)] {
            runs.push(Run { flags, distance, ..Run::new(label, Program::Connector, topic) });
        }
    }
    let targets =
        pairs.map(|(_, among, by_itself)| ratio(among, Rate, Bound::AtLeast(share), by_itself));
    work(name, title, runs, targets.into())
}

pub fn all() -> Vec<Work> {
    use Bound::*;
    let ours = |label, topic| Run::new(label, Program::Connector, topic);
    let eight = Topic::new(8, 560_000);
    let shorter = Topic::new(8, 240_000);
    let one = Topic::new(1, 48_000);
    let backlog = Topic::new(200, 400_000);
    let (camel, connect) =
        (Run::new(CAMEL, Program::Camel, eight), Run::new(CONNECT, Program::Connect, eight));
    let bare = Run::bare(8, eight, 96_000);
    let paced =
        |label, program| Run { paced: 5_000, ..Run::new(label, program, Topic::new(8, 80_000)) };
    let orders =
        |label, form, flags| Run { flags, ..ours(label, Topic { form, ..Topic::new(8, 160_000) }) };
    let long = Topic::new(1, 200_000);
    let keyed = |label, has_stuck_key| Run {
        flags: &["--concurrency", "16"],
        has_stuck_key,
        ..ours(label, long)
    };
    let (zstd, large) =
        (Topic { zstd: true, ..backlog }, Topic { bytes: 1_024_000, ..Topic::new(64, 1_024) });
    let debezium = Topic {
        bytes: 3_000,
        zstd: true,
        batch: 1_000_000,
        form: Form::Debezium,
        ..Topic::new(8, 320_000)
    };
    let grows_by = |run, factor| {
        [Time, Memory].map(|metric| ratio(run, metric, AtMost(factor), "200 partitions"))
    };
    vec![
        work(
            "ordered",
            "8 partitions, in order, instant endpoint",
            vec![
                ours(OURS, eight),
                connect,
                Run::uncapped("Connect, any heap", Program::Connect, eight),
                camel,
                Run::uncapped("Camel, any heap", Program::Camel, eight),
                bare,
            ],
            vec![
                ratio(OURS, Rate, AtLeast(2.2), CAMEL),
                ratio(OURS, Rate, Above(1.0), CONNECT),
                ratio(OURS, Cpu, AtMost(2.0), BARE),
                ratio(CAMEL, Rate, Above(0.9), "Camel, any heap"),
                ratio(CONNECT, Rate, Above(0.9), "Connect, any heap"),
            ],
        ),
        Work {
            https: true,
            ..work(
                "https",
                "8 partitions, in order, instant endpoint over HTTPS",
                vec![ours(OURS, eight), camel, bare],
                vec![ratio(OURS, Rate, Above(1.0), CAMEL)],
            )
        },
        Work {
            delay: Duration::from_millis(10),
            ..work(
                "concurrency",
                "1 partition, 1,000 keys, 10 ms endpoint, 64 in flight",
                vec![
                    Run { flags: &["--concurrency", "64"], ..ours(OURS, one) },
                    Run::new(PARALLEL, Program::ParallelConsumer, one),
                    Run::uncapped("the same, any heap", Program::ParallelConsumer, one),
                    Run { first: Some(160), ..ours("serial", one) },
                    Run::bare(64, one, 9_600),
                ],
                vec![
                    ratio(OURS, Rate, AtLeast(61.0), "serial"),
                    ratio(OURS, Rate, AtLeast(1.0), PARALLEL),
                    ratio(OURS, Cpu, AtMost(2.0), BARE),
                    ratio(PARALLEL, Rate, Above(0.9), "the same, any heap"),
                ],
            )
        },
        among_idle(
            "busy",
            "1 busy partition among 199 idle ones, with the broker near or far",
            &[],
            0.8,
        ),
        Work {
            delay: Duration::from_millis(10),
            ..among_idle(
                "busy-concurrency",
                "The same with a 10 ms endpoint and 64 in flight",
                &["--concurrency", "64"],
                0.9,
            )
        },
        work(
            "stuck-key",
            "1 partition, 16 in flight, while the endpoint fails one key of 1,000",
            vec![keyed("no stuck key", false), keyed("one stuck key", true)],
            vec![ratio("one stuck key", Rate, AtLeast(0.9), "no stuck key")],
        ),
        work(
            "beside-stalls",
            "A healthy partition beside 200 stalled ones",
            vec![Run { beside: Some(backlog), ..ours("beside them", long) }, ours("alone", long)],
            vec![ratio("beside them", Rate, AtLeast(0.8), "alone")],
        ),
        work(
            "poison",
            "1 partition of refused records, copied to a broker 20 ms away",
            vec![Run { is_refused: true, distance: 20, first: Some(4_000), ..ours(OURS, one) }],
            vec![],
        ),
        Work {
            load: Load::Paced,
            ..work(
                "latency",
                "Produce to request, at 1,000 records a second",
                vec![
                    paced(OURS, Program::Connector),
                    paced(CONNECT, Program::Connect),
                    paced(CAMEL, Program::Camel),
                ],
                vec![ratio(OURS, P50, Below(1.0), CAMEL), ratio(OURS, P99, Below(1.0), CAMEL)],
            )
        },
        Work {
            load: Load::Stall,
            ..work(
                "stalled",
                "Stalled partitions: 200 of small records, 64 of large ones, or 8 of one letter",
                vec![
                    ours("uncompressed", backlog),
                    ours("zstd", zstd),
                    Run { comes_late: true, ..ours("zstd, after the start", zstd) },
                    ours("1 MB records", large),
                    Run { flags: &["--concurrency", "64"], ..ours("1 MB, 64 in flight", large) },
                    ours(
                        "one letter",
                        Topic {
                            bytes: 100_000,
                            zstd: true,
                            batch: 1_000_000,
                            ..Topic::new(8, 16_000)
                        },
                    ),
                ],
                vec![
                    limit("uncompressed", Memory, AtMost(64.0)),
                    limit("zstd", Memory, AtMost(80.0)),
                    limit("zstd, after the start", Memory, AtMost(80.0)),
                    limit("1 MB records", Memory, AtMost(128.0)),
                    limit("1 MB, 64 in flight", Memory, AtMost(128.0)),
                    limit("one letter", Memory, AtMost(128.0)),
                ],
            )
        },
        Work {
            delay: Duration::from_millis(20),
            ..work(
                "debezium",
                "8 partitions of Debezium records in zstd batches of 1 MB, 20 ms endpoint",
                vec![Run { first: Some(2_000), ..ours(OURS, debezium) }],
                vec![limit(OURS, Memory, AtMost(128.0))],
            )
        },
        Work {
            load: Load::Idle,
            ..work(
                "idle",
                "200 idle partitions",
                vec![ours(OURS, Topic::new(200, 200))],
                vec![limit(OURS, IdleCpu, Below(3.0))],
            )
        },
        work(
            "shaping",
            "8 partitions of orders with 14 fields, instant endpoint",
            vec![
                orders("plain", Form::Order, &[]),
                orders(
                    "filter and transform",
                    Form::MaskedOrder,
                    &["--filter", FILTER, "--transform", TRANSFORM],
                ),
                orders("regex mask", Form::MaskedOrder, &["--transform", REGEX_MASK]),
                orders("Avro", Form::AvroOrder, &["--value-format", "registry"]),
            ],
            vec![
                ratio("filter and transform", Rate, AtLeast(0.75), "plain"),
                ratio("regex mask", Rate, AtLeast(0.6), "plain"),
                ratio("Avro", Rate, AtLeast(0.6), "plain"),
            ],
        ),
        work(
            "masking",
            "200 partitions with one record of 878 KB each, masked at any depth",
            vec![Run {
                flags: &["--transform", MASK_AT_ANY_DEPTH],
                ..ours(OURS, Topic { bytes: 878_000, form: Form::Users, ..Topic::new(200, 200) })
            }],
            vec![limit(OURS, Memory, Below(400.0))],
        ),
        work(
            "listener",
            "8 partitions, instant endpoint, metrics fetched each second",
            vec![ours("plain", shorter), Run { scraped: true, ..ours("scraped", shorter) }],
            vec![ratio("scraped", Rate, AtLeast(0.97), "plain")],
        ),
        work(
            "routes",
            "50 topics of one partition, instant endpoint",
            [("one route", false), ("50 routes", true)]
                .map(|(label, has_routes)| Run {
                    has_routes,
                    ..ours(label, Topic { is_spread: true, ..Topic::new(50, 400_000) })
                })
                .into(),
            vec![ratio("50 routes", Rate, AtLeast(0.95), "one route")],
        ),
        work(
            "scale",
            "More partitions, a longer backlog, larger records",
            vec![
                ours("200 partitions", Topic::new(200, 20_000)),
                ours("2,000 partitions", Topic::new(2_000, 200_000)),
                ours("10× backlog", Topic::new(200, 200_000)),
                ours("1 MB records", Topic { bytes: 1_024_000, ..Topic::new(200, 400) }),
            ],
            [("2,000 partitions", 10.0), ("10× backlog", 10.0), ("1 MB records", 20.0)]
                .into_iter()
                .flat_map(|(run, factor)| grows_by(run, factor))
                .chain([limit("1 MB records", Memory, AtMost(128.0))])
                .collect(),
        ),
    ]
}
