//! The result of `check`, as aligned text or as one JSON object.

use std::fmt::Write;

use serde_json::json;

use super::sheet::{Probe, Status};
use crate::commands::output::{BAD, FAINT, GOOD, STRONG, WAITING, paint};
use crate::config::Effective;
use crate::telemetry::escaped;

/// One long name or value would otherwise push its whole column off the screen.
const WIDEST_COLUMN: usize = 36;

pub(super) fn json(settings: &[Effective], probes: &[Probe]) -> String {
    let entry = |s: &Effective| json!({"key": s.key, "value": s.value, "origin": s.origin});
    let settings: Vec<_> = settings.iter().map(entry).collect();
    let ok = !probes.iter().any(Probe::failed);
    escaped(&json!({"ok": ok, "settings": settings, "probes": probes}).to_string()) + "\n"
}

pub(super) fn text(settings: &[Effective], probes: &[Probe]) -> String {
    let mut out = paint(STRONG, "Settings") + "\n";
    let keys = width(settings.iter().map(|setting| &setting.key));
    let values = width(settings.iter().map(|setting| &setting.value));
    for Effective { key, value, origin } in settings {
        let origin = paint(FAINT, escaped(origin));
        _ = writeln!(out, "  {:keys$}  {:values$}  {origin}", escaped(key), escaped(value));
    }

    _ = writeln!(out, "\n{}", paint(STRONG, "Probes"));
    let names = width(probes.iter().map(|probe| &probe.name));
    for Probe { name, outcome } in probes {
        let label = match outcome.status {
            Status::Ok => paint(GOOD, "ok     "),
            Status::Warn => paint(WAITING, "warn   "),
            Status::Fail => paint(BAD, "FAIL   "),
            Status::Skipped => paint(FAINT, "skipped"),
        };
        _ = writeln!(out, "  {label}  {:names$}  {}", escaped(name), escaped(&outcome.detail));
        if let Some(remedy) = &outcome.remedy {
            _ = writeln!(out, "  {:7}  {:names$}  -> {}", "", "", escaped(remedy));
        }
    }

    let tally = [
        (Status::Ok, "passed"),
        (Status::Warn, "warned"),
        (Status::Fail, "failed"),
        (Status::Skipped, "skipped"),
    ];
    let counted = tally.into_iter().filter_map(|(status, word)| {
        let count = probes.iter().filter(|probe| probe.outcome.status == status).count();
        (count > 0).then(|| format!("{count} {word}"))
    });
    _ = writeln!(out, "\n{}", counted.collect::<Vec<_>>().join(", "));
    out
}

fn width<'a>(cells: impl Iterator<Item = &'a String>) -> usize {
    let widths = cells.map(|cell| escaped(cell).chars().count());
    widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0)
}
