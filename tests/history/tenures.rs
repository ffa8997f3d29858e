//! Sorts the requests into tenures: the spells for which one member held one partition.
//!
//! A history with [`Event::Took`] states them. In any other they are inferred, and a doubt ends a
//! tenure: that can excuse a repeat, but never makes a false one.

use std::collections::BTreeMap;
use std::time::Duration;

use super::delivery::Request;
use super::log::Log;
use super::{Answer, Event, Findings, Member, Partition, Plan, Rule};

/// Where tenures are inferred, how far a cut-off's time may be from the truth. A killed member's
/// last requests arrive after it, and a loss is read from a log.
const CUT_OFF_SLACK: Duration = Duration::from_secs(1);

/// And how long a member may go on without learning that another has its partition.
const LONGEST_FREEZE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Tenure {
    pub member: Member,
    began: Duration,
    /// When the partition's next tenure began.
    succeeded: Option<Duration>,
    let_go: Option<Duration>,
    /// Tenures share it where nothing but a repeat suggests a handover between them.
    pub stretch: usize,
    /// The last request that is surely this tenure's.
    pub last_request: usize,
    /// Of the records with an answer that it heard, and of those with a verdict.
    pub highest_answered: usize,
    pub highest_judged: usize,
    pub verdicts: usize,
    pub cut_off: Option<Duration>,
}

/// A request whose answer was heard. Any other may have been given up long before it arrived, so
/// it shows nothing of what its sender knew.
pub(super) struct Exchange {
    pub request: usize,
    pub record: usize,
    pub answer: Answer,
    pub tenure: usize,
    /// How many verdicts its tenure had had by then, with this one.
    pub verdicts: usize,
    /// The exchange before it that brought a verdict on the same record.
    pub earlier: Option<usize>,
}

pub(super) struct Tenures {
    pub stated: bool,
    pub all: Vec<Tenure>,
    pub exchanges: Vec<Exchange>,
    /// For each record, the last exchange that brought a verdict.
    pub last_verdict: Vec<Option<usize>>,
    held: BTreeMap<(Member, Partition), Vec<usize>>,
    /// For each partition, the tenure that nothing has interrupted, and its member.
    running: BTreeMap<Partition, (Member, usize)>,
    newest: BTreeMap<Partition, usize>,
}

pub(super) fn trace(
    plan: &Plan,
    log: &Log,
    events: &[&(Duration, Event)],
    requests: &[Request],
    findings: &mut Findings,
) -> Tenures {
    let stated = events.iter().any(|(_, event)| matches!(event, Event::Took { .. }));
    let (all, exchanges, held, running, newest) = Default::default();
    let last_verdict = vec![None; log.records.len()];
    let mut tenures = Tenures { stated, all, exchanges, last_verdict, held, running, newest };
    let mut requests = requests.iter().enumerate();
    let mut cut_offs = vec![];
    for &&(at, ref event) in events {
        match *event {
            Event::Took { member, partition } => _ = tenures.begin(member, partition, at, None),
            Event::LetGo { member, partition } => {
                if let Some(tenure) = tenures.latest(member, partition) {
                    tenures.all[tenure].let_go.get_or_insert(at);
                }
            }
            Event::Acted { member, partition } => {
                let since = match tenures.latest(member, partition).map(|n| tenures.all[n].let_go) {
                    Some(None) => continue,
                    Some(Some(then)) => format!("let go at {then:?}"),
                    None => "never took".into(),
                };
                let detail = format!("member {member} acted on partition {partition}, which it");
                findings.of_moment(Rule::NotOwner, at, format!("{detail} {since}"));
            }
            Event::Requested { place, by, .. } => {
                let (index, request) = requests.next().expect("each request was listed");
                if stated && tenures.latest(by, place.partition).is_none() {
                    let detail = format!("member {by} sent it, and never took its partition");
                    findings.of_record(Rule::NotOwner, place, at, detail);
                } else {
                    tenures.requested(index, request, place.partition);
                }
            }
            Event::CutOff { member, partition } if stated => tenures.cut(member, partition, at),
            Event::CutOff { member, partition } => {
                tenures.running.retain(|p, (by, _)| *by != member || !covers(partition, *p));
                cut_offs.push((member, partition, at));
            }
            _ => {}
        }
    }
    for (member, partition, at) in cut_offs {
        tenures.cut_inferred(member, partition, at, plan.crash_bound());
    }
    tenures
}

fn covers(cut_off: Option<Partition>, partition: Partition) -> bool {
    cut_off.is_none_or(|only| only == partition)
}

impl Tenures {
    /// The exchanges that brought a verdict on one record, from `last` backwards.
    pub fn verdicts(&self, last: Option<usize>) -> impl Iterator<Item = &Exchange> {
        let exchange = |index: Option<usize>| index.map(|index| &self.exchanges[index]);
        std::iter::successors(exchange(last), move |later| exchange(later.earlier))
    }

    fn latest(&self, member: Member, partition: Partition) -> Option<usize> {
        self.held.get(&(member, partition))?.last().copied()
    }

    fn begin(&mut self, by: Member, of: Partition, at: Duration, stretch: Option<usize>) -> usize {
        let index = self.all.len();
        let stretch = stretch.unwrap_or(index);
        self.all.push(Tenure { member: by, began: at, stretch, ..Tenure::default() });
        if let Some(before) = self.newest.insert(of, index) {
            self.all[before].succeeded = Some(at);
        }
        self.held.entry((by, of)).or_default().push(index);
        self.running.insert(of, (by, index));
        index
    }

    fn requested(&mut self, index: usize, request: &Request, partition: Partition) {
        let (Some(record), Some(answer)) = (request.record, request.heard) else {
            self.running.retain(|p, (by, _)| *p != partition || *by == request.by);
            return;
        };
        let number = match self.stated.then(|| self.latest(request.by, partition)) {
            Some(Some(stated)) => stated,
            _ => self.infer(request, record, partition),
        };
        let (tenure, earlier) = (&mut self.all[number], self.last_verdict[record]);
        tenure.last_request = index;
        tenure.highest_answered = tenure.highest_answered.max(record);
        if answer != Answer::Unjudged {
            tenure.highest_judged = tenure.highest_judged.max(record);
            tenure.verdicts += 1;
            self.last_verdict[record] = Some(self.exchanges.len());
        }
        let (request, verdicts, tenure) = (index, tenure.verdicts, number);
        self.exchanges.push(Exchange { request, record, answer, tenure, verdicts, earlier });
    }

    fn infer(&mut self, request: &Request, record: usize, partition: Partition) -> usize {
        let Some(&(_, running)) = self.running.get(&partition).filter(|(by, _)| *by == request.by)
        else {
            return self.begin(request.by, partition, request.at, None);
        };
        match self.last_verdict[record].map(|last| &self.exchanges[last]) {
            // The partition may have been taken away and given back, at any time since then.
            Some(last) if last.tenure == running => {
                self.all[running].last_request = last.request;
                self.begin(request.by, partition, request.at, Some(self.all[running].stretch))
            }
            _ => running,
        }
    }

    fn cut(&mut self, member: Member, partition: Option<Partition>, at: Duration) {
        for (&(_, of), held) in self.held.range((member, 0)..=(member, Partition::MAX)) {
            let tenure = &mut self.all[held[held.len() - 1]];
            let holds = tenure.let_go.is_none_or(|then| then == at);
            if partition.map_or(holds, |only| only == of) {
                tenure.cut_off.get_or_insert(at);
            }
        }
    }

    /// A dropped member that sends beside the new owner seems to have many short tenures, so the
    /// cut-off reaches back over as many as hold `bound` verdicts, but not to one that ended long ago.
    fn cut_inferred(&mut self, by: Member, only: Option<Partition>, at: Duration, bound: usize) {
        for (_, held) in self.held.iter().filter(|(key, _)| key.0 == by && covers(only, key.1)) {
            let mut verdicts = 0;
            for &tenure in held.iter().rev() {
                let tenure = &mut self.all[tenure];
                let recent = tenure.succeeded.is_none_or(|then| at <= then + LONGEST_FREEZE);
                if tenure.began <= at + CUT_OFF_SLACK && recent && verdicts < bound {
                    tenure.cut_off.get_or_insert(at);
                }
                if tenure.began + CUT_OFF_SLACK < at {
                    verdicts += tenure.verdicts;
                }
            }
        }
    }
}
