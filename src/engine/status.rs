//! What a partition is doing, for the listener and for its commits.

use std::time::Duration;

use jiff::Timestamp;

use super::control::Control;
use super::handle::PartitionHandle;
use super::lag::Cause;
use super::owner_status::{OwnerStatus, PausedFor, Stuck, WaitingFor};
use super::state::{Stall, Task};
use crate::runtime::{self, lock};
use crate::telemetry::{PartitionStatus, State};

/// Beside the status, what holds the partition up, and whether its last request ran out of time.
pub fn describe(
    handle: &PartitionHandle,
    control: &Control,
) -> (PartitionStatus, Option<(WaitingFor, bool)>) {
    let (now, route) = (runtime::now(), handle.route());
    let (view, measured) = (handle.with(|state| state.view(now)), *lock(&handle.lag));
    let (stall, warn_after) = (view.hold_up.as_ref(), route.settings.stall_warning);
    let last = stall.and_then(|stall| stall.last.as_ref());
    let running = stall.filter(|_| !view.paused);
    // The end is up to a second old, and reading may have passed it.
    let end = measured.end.and(measured.end.max(view.next_to_read));
    let lag = end.zip(view.position).map(|(end, position)| end.0 - position.0);
    let next_retry = running
        .and_then(|stall| stall.retry_at)
        .and_then(|at| Timestamp::now().checked_add(at.saturating_duration_since(now)).ok());
    let mut status = PartitionStatus {
        topic: handle.partition.topic.to_string(),
        partition: handle.partition.index,
        route: route.settings.label().into(),
        state: match stall {
            _ if view.paused => State::Paused,
            Some(stall) if stall.lasted >= warn_after => State::Stalled,
            Some(_) => State::Retrying,
            None if view.oldest.is_some() || measured.rate > 0.0 || lag > Some(0) => State::Flowing,
            None => State::Idle,
        },
        offset: view.position.map(|at| at.0),
        committed: view.committed.map(|at| at.0),
        end: end.map(|at| at.0),
        lag,
        behind_transaction: 0,
        rate: measured.rate,
        in_flight: view.in_flight,
        held: view.held,
        waiting_for: None,
        stall_seconds: running.map_or(0.0, |stall| seconds(stall.lasted)),
        attempts: stall.map_or(0, |stall| stall.attempts),
        last_status: last.and_then(|failure| failure.status),
        last_error: last.map(ToString::to_string),
        next_retry: next_retry.map(|at| format!("{at:.3}")),
        retention_seconds: measured.outlook.time_left.map(|left| left.as_secs() as f64),
        retention_risk: measured.outlook.is_risky(),
        pause: control.pause_of(&handle.partition),
    };
    let mut waits_for = stall.map(waiting_for);
    let unfed = measured.progress.stall(warn_after, now);
    if let Some(lasted) = control.blind_since().map(|since| now.saturating_duration_since(since)) {
        status.state = if lasted >= warn_after { State::Stalled } else { State::Retrying };
        (status.stall_seconds, waits_for) = (seconds(lasted), Some(WaitingFor::Orders));
        status.last_error =
            control.last_failure().map(|why| format!("cannot read the control topic: {why}"));
    } else if let Some((cause, lasted)) = unfed.filter(|_| stall.is_none() && !view.paused) {
        (waits_for, status.behind_transaction) = match cause {
            Cause::Fetch { .. } => (Some(WaitingFor::Fetch), 0),
            Cause::Transaction { first, high } => {
                (Some(WaitingFor::Transaction), high.0.abs_diff(first.0))
            }
        };
        (status.state, status.stall_seconds) = (State::Stalled, seconds(lasted));
        status.last_error = Some(cause.explain(&route.process, &handle.partition));
    }
    status.waiting_for = waits_for.map(|what| what.word().into());
    (status, waits_for.map(|what| (what, last.is_some_and(|failure| failure.timed_out))))
}

pub fn for_commit(
    handle: &PartitionHandle,
    control: &Control,
    is_paused_here: bool,
) -> OwnerStatus {
    let ((status, hold_up), at) = (describe(handle, control), Timestamp::now().as_second());
    let stuck =
        hold_up.filter(|_| status.state != State::Paused).map(|(waiting_for, timed_out)| Stuck {
            since: at - status.stall_seconds as i64,
            stalled: status.state == State::Stalled,
            waiting_for,
            attempts: status.attempts,
            status: status.last_status,
            timed_out,
            held: status.held,
        });
    let paused =
        status.pause.map(|_| PausedFor::Group).or(is_paused_here.then_some(PausedFor::Process));
    OwnerStatus { at, orders: control.read(), paused, stuck }
}

fn waiting_for(stall: &Stall) -> WaitingFor {
    match stall.task {
        Task::Fetch => WaitingFor::Fetch,
        Task::Send if stall.last.as_ref().is_some_and(|it| it.lacks_schema) => WaitingFor::Schema,
        Task::Send => WaitingFor::Delivery,
        Task::Copy => WaitingFor::Copy,
        Task::Commit => WaitingFor::Commit,
        Task::Log => WaitingFor::Log,
    }
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1e3
}
