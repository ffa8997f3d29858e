//! The rules on repeats. Once a tenure has heard a verdict on a record, it never sends that record
//! again, and another does so only if one of these holds:
//!
//! - The first left a gap at or below the record, within the window: a record that it had not heard
//!   accepted, or a refused one whose copy may not have been acknowledged.
//! - The first was cut off, and the record is among its last, within the crash bound.
//! - The second was, likewise. It had been dropped from the group, and did not know yet.

use std::collections::{BTreeMap, BTreeSet};

use super::delivery::Request;
use super::log::Log;
use super::tenures::{Exchange, Tenures};
use super::{Answer, Findings, Member, Plan, Poison, Rule};

struct Repeats<'a> {
    plan: &'a Plan,
    log: &'a Log,
    tenures: &'a Tenures,
    /// For each record, its last request.
    last_request: Vec<usize>,
    /// Who was refused which record, heard or not.
    refusals: BTreeSet<(Member, usize)>,
    gaps: BTreeMap<usize, Option<usize>>,
}

pub(super) fn check(
    plan: &Plan,
    log: &Log,
    requests: &[Request],
    tenures: &Tenures,
    findings: &mut Findings,
) {
    let (mut last_request, mut refusals) = (vec![0; log.records.len()], BTreeSet::new());
    for (index, request) in requests.iter().enumerate() {
        if let Some(record) = request.record {
            last_request[record] = index;
            refusals.extend(request.refused.then_some((request.by, record)));
        }
    }
    let mut repeats = Repeats { plan, log, tenures, last_request, refusals, gaps: BTreeMap::new() };
    let mut reported = vec![false; log.records.len()];
    for again in &tenures.exchanges {
        if again.earlier.is_none() || reported[again.record] {
            continue;
        }
        let Some((rule, first)) = repeats.judge(again) else { continue };
        reported[again.record] = true;
        let (sent, resent) = (&requests[first.request], &requests[again.request]);
        let mut detail = format!(
            "member {} sent it, though member {} sent it at {:?} and heard {:?}",
            resent.by, sent.by, sent.at, first.answer
        );
        let tenure = &tenures.all[first.tenure];
        if let (Rule::CrashBoundExceeded, Some(at)) = (rule, tenure.cut_off) {
            let (records, bound) = (tenure.highest_judged - first.record + 1, plan.crash_bound());
            detail += &format!(", {records} records before its cut-off at {at:?}, of {bound}");
        }
        findings.of_record(rule, log.records[again.record].place, resent.at, detail);
    }
}

impl<'a> Repeats<'a> {
    /// The rule that `again` breaks, and the earlier verdict that should have prevented it.
    fn judge(&mut self, again: &Exchange) -> Option<(Rule, &'a Exchange)> {
        let tenures = self.tenures;
        // One handover that left no trace is believable, but not two at the same record.
        let stretch = |exchange: &Exchange| tenures.all[exchange.tenure].stretch;
        let mut own = tenures.verdicts(again.earlier).filter(|own| stretch(own) == stretch(again));
        if let Some(first) = own.nth(usize::from(!tenures.stated)) {
            let refused = first.answer == Answer::Refused;
            let rule = if refused { Rule::RefusedSentAgain } else { Rule::AcceptedSentAgain };
            return Some((rule, first));
        }
        if self.is_within_cut_off(again) {
            return None;
        }
        let first = tenures
            .verdicts(again.earlier)
            .find(|first| !self.is_within_cut_off(first) && !self.is_held_back(first))?;
        let crashed = tenures.all[first.tenure].cut_off.is_some();
        Some((if crashed { Rule::CrashBoundExceeded } else { Rule::HandoverRepeated }, first))
    }

    fn is_within_cut_off(&self, exchange: &Exchange) -> bool {
        let tenure = &self.tenures.all[exchange.tenure];
        // By its place in the log, or by its place among the verdicts.
        let followers = tenure.highest_judged.saturating_sub(exchange.record);
        tenure.cut_off.is_some()
            && followers.min(tenure.verdicts - exchange.verdicts) < self.plan.crash_bound()
    }

    /// Whether a gap kept its tenure from committing the record.
    fn is_held_back(&mut self, first: &Exchange) -> bool {
        let holds_back = |gap: usize| {
            gap < first.record || (gap == first.record && !self.plan.is_settled_by(first.answer))
        };
        if !self.gaps.contains_key(&first.tenure) {
            let highest = self.tenures.all[first.tenure].highest_answered;
            self.gaps.insert(first.tenure, self.find_gap(first.tenure, highest));
        }
        // With an offset map, a tenure may have gone on for any number of records past its gaps.
        let nearby = || self.find_gap(first.tenure, first.record).is_some_and(holds_back);
        self.gaps[&first.tenure].is_some_and(holds_back) || (self.plan.concurrency > 1 && nearby())
    }

    /// The lowest record in the window that ends at `last` that the tenure left to the next owner.
    fn find_gap(&self, number: usize, last: usize) -> Option<usize> {
        let tenure = &self.tenures.all[number];
        let highest = tenure.highest_answered;
        let partition = self.log.of_partition(self.log.records[highest].place.partition);
        let lowest = (last + 1).saturating_sub(self.plan.window()).max(partition.start);
        let sent_later = |record: usize| self.last_request[record] > tenure.last_request;
        let settles = |exchange: &Exchange| {
            exchange.tenure == number
                && exchange.request <= tenure.last_request
                && self.plan.is_settled_by(exchange.answer)
        };
        (lowest..=last).find(|&record| {
            // A transaction that commits unacknowledged moves the offset just past its record, with
            // the offset map of when it began.
            let atomic = self.plan.poison == Poison::CopiedExactlyOnce
                && record < highest
                && self.refusals.contains(&(tenure.member, record));
            // A skip's record is never sent, and its copy may be the gap.
            let is_ordered = self.log.ordered.contains_key(&self.log.records[record].place);
            (sent_later(record) || is_ordered || (atomic && (record + 1..=highest).any(sent_later)))
                && !self.tenures.verdicts(self.tenures.last_verdict[record]).any(settles)
        })
    }
}
