//! Follows each record to its commit: the rules on bodies, order, copies, commits and the deadline.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::log::Log;
use super::{
    Answer, Digest, Event, Findings, LATE_COMMIT, Member, Partition, Place, Plan, Poison, Rule,
};

/// A request, with what became of it.
pub(super) struct Request {
    /// `None` for an id that is not in the log.
    pub record: Option<usize>,
    pub by: Member,
    pub at: Duration,
    pub heard: Option<Answer>,
    /// Heard or not.
    pub refused: bool,
}

#[derive(Clone, Default)]
struct Fate {
    /// Of the first request.
    body: Option<(Digest, Duration)>,
    judged: Option<(Answer, Duration)>,
    copied: Option<Duration>,
    settled: bool,
    committed: Option<Duration>,
}

struct Commit {
    position: i64,
    at: Duration,
    /// The lowest record that no commit has passed.
    next: usize,
}

struct Delivery<'a> {
    plan: &'a Plan,
    log: &'a Log,
    findings: &'a mut Findings,
    fates: Vec<Fate>,
    commits: BTreeMap<Partition, Commit>,
    requests: Vec<Request>,
    unanswered: BTreeMap<u64, usize>,
    commit_failed: Option<Duration>,
}

/// Returns one request for each [`Event::Requested`], in their order.
pub(super) fn check(
    plan: &Plan,
    log: &Log,
    events: &[&(Duration, Event)],
    findings: &mut Findings,
) -> Vec<Request> {
    let fates = vec![Fate::default(); log.records.len()];
    let (commits, requests, unanswered, commit_failed) = Default::default();
    let mut run =
        Delivery { plan, log, findings, fates, commits, requests, unanswered, commit_failed };
    let mut calm = None;
    for &&(at, ref event) in events {
        match *event {
            Event::Requested { number, by, place, mark, data, body } => {
                if mark.is_some() {
                    let detail = format!("member {by} marked its id, and no log was replaced");
                    run.findings.of_record(Rule::IdChanged, place, at, detail);
                }
                let record = run.requested(at, by, place, data, body);
                if run.unanswered.insert(number, run.requests.len()).is_some() {
                    let detail = format!("two requests have the number {number}");
                    run.findings.of_record(Rule::Malformed, place, at, detail);
                }
                run.requests.push(Request { record, by, at, heard: None, refused: false });
            }
            Event::Answered { number, answer, heard } => run.answered(at, number, answer, heard),
            Event::Copied { place, whole } => run.copied(at, place, whole),
            Event::SetAside { by, place } => run.set_aside(at, by, place),
            Event::Committed { partition, position, by } => {
                run.committed(at, partition, position, by);
            }
            Event::Mapped { partition, ref done } => run.mapped(at, partition, done),
            Event::CommitFailed => run.commit_failed = Some(at),
            Event::Calm => calm = Some(at),
            _ => {}
        }
    }
    run.match_copies();
    match calm {
        Some(calm) => run.meet_deadline(calm),
        None => run.findings.of_run(Rule::Malformed, "the faults never ended".into()),
    }
    run.findings.summary.requests = run.requests.len() as u64;
    run.requests
}

impl Delivery<'_> {
    fn requested(
        &mut self,
        at: Duration,
        by: Member,
        place: Place,
        data: Digest,
        body: Digest,
    ) -> Option<usize> {
        let mut broke = |rule, what: &str| {
            self.findings.of_record(rule, place, at, format!("member {by} sent it{what}"));
        };
        let Some(index) = self.log.find(place) else {
            let aborted = self.log.is_aborted(place);
            broke(if aborted { Rule::SentAborted } else { Rule::SentUnproduced }, "");
            return None;
        };
        let record = &self.log.records[index];
        if data != record.data {
            broke(Rule::WrongBody, " with data that is not the record's value");
        }
        match self.fates[index].body {
            Some((first, then)) if first != body => {
                broke(Rule::WrongBody, &format!(" with a body unlike the one at {then:?}"));
            }
            Some(_) => {}
            None => {
                self.fates[index].body = Some((body, at));
                let overlaps = self.plan.overlaps_copies();
                let lets_pass = |ahead: usize| {
                    let is_ordered = self.log.is_ordered(self.log.records[ahead].place, at);
                    let fate = &self.fates[ahead];
                    fate.settled || (overlaps && (fate.judged.is_some() || is_ordered))
                };
                if let Some(ahead) = record.waits_for.filter(|it| !lets_pass(*it)) {
                    let offset = self.log.records[ahead].place.offset;
                    broke(Rule::OutOfOrder, &format!(" while offset {offset} was unsettled"));
                }
            }
        }
        Some(index)
    }

    /// An answer settles its record even if it was not heard: the endpoint has the event.
    fn answered(&mut self, at: Duration, number: u64, answer: Answer, heard: bool) {
        let Some(request) = self.unanswered.remove(&number) else {
            let detail = format!("request {number} was answered twice, or before it came");
            return self.findings.of_moment(Rule::Malformed, at, detail);
        };
        let request = &mut self.requests[request];
        (request.heard, request.refused) = (heard.then_some(answer), answer == Answer::Refused);
        let Some(index) = request.record.filter(|_| answer != Answer::Unjudged) else { return };
        let fate = &mut self.fates[index];
        fate.settled |= self.plan.is_settled_by(answer);
        match fate.judged {
            None => fate.judged = Some((answer, at)),
            Some((first, _)) if first == answer => self.findings.summary.repeats += 1,
            Some((first, then)) => {
                let detail = format!("the endpoint's answer at {then:?} was {first:?}");
                self.findings.of_record(Rule::Malformed, self.log.records[index].place, at, detail);
            }
        }
    }

    fn copied(&mut self, at: Duration, place: Place, whole: Digest) {
        self.findings.summary.copies += 1;
        let mut broke = |rule, detail| self.findings.of_record(rule, place, at, detail);
        let Some(index) = self.log.find(place) else {
            return broke(Rule::CopyUncalledFor, "it is not in the log, or was aborted".into());
        };
        if whole != self.log.records[index].whole {
            broke(Rule::CopyDiffers, "its key, value or headers changed".into());
        }
        let fate = &mut self.fates[index];
        if let (Some(then), Poison::CopiedExactlyOnce) = (fate.copied, self.plan.poison) {
            broke(Rule::CopiedTwice, format!("the first copy came at {then:?}"));
        }
        fate.copied.get_or_insert(at);
        fate.settled = true;
    }

    /// Where there is a poison topic, it is the copy that settles the record.
    fn set_aside(&mut self, at: Duration, by: Member, place: Place) {
        match self.log.find(place).filter(|_| self.log.is_ordered(place, at)) {
            Some(index) => self.fates[index].settled |= self.plan.poison == Poison::Logged,
            None => {
                let detail = format!("member {by} set it aside, and no skip named it");
                self.findings.of_record(Rule::DiscardUncalledFor, place, at, detail);
            }
        }
    }

    fn committed(&mut self, at: Duration, partition: Partition, position: i64, by: Option<Member>) {
        self.findings.summary.commits += 1;
        let who = || by.map_or("the group".into(), |member| format!("member {member}"));
        let records = self.log.of_partition(partition);
        let last =
            self.commits.entry(partition).or_insert(Commit { position, at, next: records.start });
        let may_be_late = self.commit_failed.is_some_and(|failed| at <= failed + LATE_COMMIT);
        if position < last.position && may_be_late {
            self.findings.summary.late_commits += 1;
        } else if position < last.position {
            let detail =
                format!("{} committed {position} after {} at {:?}", who(), last.position, last.at);
            let place = Place { partition, offset: position };
            self.findings.of_record(Rule::CommitWentBack, place, at, detail);
        }
        (last.position, last.at) = (position, at);
        while last.next > records.start && self.log.records[last.next - 1].place.offset >= position
        {
            last.next -= 1;
            self.fates[last.next].committed = None;
        }
        while last.next < records.end && self.log.records[last.next].place.offset < position {
            let (place, fate) = (self.log.records[last.next].place, &mut self.fates[last.next]);
            if !fate.settled {
                let detail = format!("{} committed {position}, and {}", who(), fate.describe());
                self.findings.of_record(Rule::CommitPassedUnsettled, place, at, detail);
            }
            fate.committed = Some(at);
            last.next += 1;
        }
    }

    fn mapped(&mut self, at: Duration, partition: Partition, done: &[Range<i64>]) {
        self.findings.summary.maps += 1;
        let all = self.log.of_partition(partition);
        let (first, records) = (all.start, &self.log.records[all]);
        let index = |offset| first + records.partition_point(|it| it.place.offset < offset);
        for index in done.iter().flat_map(|stretch| index(stretch.start)..index(stretch.end)) {
            let (place, fate) = (self.log.records[index].place, &self.fates[index]);
            if !fate.settled {
                let detail = format!("a commit lists it as done, and {}", fate.describe());
                self.findings.of_record(Rule::MapListedUnsettled, place, at, detail);
            }
        }
    }

    fn match_copies(&mut self) {
        let copies = self.plan.poison != Poison::Logged;
        for (record, fate) in self.log.records.iter().zip(&self.fates) {
            let refused = fate.judged.filter(|(answer, _)| *answer == Answer::Refused);
            self.findings.summary.refused += u64::from(refused.is_some());
            let (rule, at, detail) = match (refused, fate.copied) {
                (Some((_, at)), None) if copies => (Rule::CopyMissing, at, "it was refused"),
                (Some(_), Some(at)) if !copies => (Rule::CopyUncalledFor, at, "poison is logged"),
                (None, Some(at)) if copies && self.log.is_ordered(record.place, at) => continue,
                (None, Some(at)) => (Rule::CopyUncalledFor, at, "it was never refused"),
                _ => continue,
            };
            self.findings.of_record(rule, record.place, at, detail.into());
        }
    }

    /// Names only the first record of each partition. One that was committed in time and is
    /// unsettled has been reported at that commit.
    fn meet_deadline(&mut self, calm: Duration) {
        let due = calm + self.plan.deadline;
        for records in self.log.partitions.values() {
            let fates = &self.fates[records.clone()];
            let in_time = fates.partition_point(|fate| fate.committed.is_some_and(|at| at <= due));
            if let Some(late) = fates.get(in_time) {
                let when = late.committed.map_or("never".into(), |at| format!("at {at:?}"));
                let (state, more) = (late.describe(), fates.len() - in_time - 1);
                let detail = format!("{state}, and committed {when}; {more} more lie above it");
                let place = self.log.records[records.start + in_time].place;
                self.findings.of_record(Rule::DeadlineMissed, place, due, detail);
            }
            let done = fates.last().and_then(|fate| fate.committed).unwrap_or(calm);
            let recovery = &mut self.findings.summary.recovery;
            *recovery = done.saturating_sub(calm).max(*recovery);
        }
    }
}

impl Fate {
    fn describe(&self) -> String {
        match (self.body, self.judged, self.copied) {
            (_, _, Some(at)) => format!("it was copied at {at:?}"),
            (_, Some((Answer::Accepted, at)), _) => format!("it was accepted at {at:?}"),
            (_, Some((_, at)), _) => format!("it was refused at {at:?} with no copy"),
            (Some((_, at)), ..) => format!("it was sent at {at:?} with no verdict"),
            _ => "it was not sent".into(),
        }
    }
}
