//! For tests with several members in one group, under each way of sharing partitions.

use std::fmt::Debug;
use std::ops::Range;
use std::thread;

use super::{Launch, Request, Scene};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// The connector's default.
    Cooperative,
    /// Eager: each rebalance takes every partition from every member first.
    Range,
    /// `group.protocol=consumer`, where the broker assigns.
    Consumer,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Cooperative, Self::Range, Self::Consumer];

    /// A member of the scene's group, whose requests [`sent_by`] finds under `name`.
    pub fn member(self, scene: &Scene, name: &str) -> Launch {
        let launch = scene.connector().args(["--app", name]);
        match self {
            Self::Cooperative => launch.short_session(),
            Self::Range => {
                launch.short_session().args(["-X", "partition.assignment.strategy=range"])
            }
            Self::Consumer => launch.args(["-X", "group.protocol=consumer"]),
        }
    }
}

pub fn sent_by(request: &Request, member: &str) -> bool {
    request.json()["app"] == member
}

/// Records whose values are these numbers.
pub fn numbers(range: Range<i64>) -> impl Iterator<Item = String> {
    range.map(|number| number.to_string())
}

/// The offsets of one partition's requests, in the order of arrival.
pub fn offsets_in(requests: &[Request], partition: i32) -> Vec<i64> {
    requests.iter().filter(|r| r.partition() == partition).map(Request::offset).collect()
}

pub fn sorted(mut offsets: Vec<i64>) -> Vec<i64> {
    offsets.sort_unstable();
    offsets
}

/// Checks all cases at once, since they mostly wait. A failure names its case, as the thread's name.
pub fn side_by_side<T: Debug + Send>(cases: impl IntoIterator<Item = T>, check: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            let check = &check;
            let named = thread::Builder::new().name(format!("{case:?}"));
            named.spawn_scoped(scope, move || check(case)).unwrap();
        }
    });
}
