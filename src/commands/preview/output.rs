//! Prints what becomes of each record, or of each of its parts: a block of text, or a line of JSON.

use std::collections::BTreeMap;

use serde_json::json;

use super::input::FullRecord;
use crate::commands::deliveries::{about, shapers};
use crate::commands::output::{
    BAD, FAINT, GOOD, STRONG, Style, WAITING, emit, fatal, paint, print,
};
use crate::config::Config;
use crate::duraton::{Forwarded, Outline};
use crate::event::Outcome;
use crate::record::Record;
use crate::shaper::Shaper;
use crate::telemetry::escaped;

pub(super) struct Printer {
    /// For each route.
    tools: Vec<(Shaper, Outline)>,
    as_json: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Deliver,
    Filtered,
    Poison,
}

/// By [`Fate`].
const WORDS: [(&str, Style); 3] = [("deliver", GOOD), ("filtered", WAITING), ("poison", BAD)];

struct Item<'a> {
    record: &'a Record,
    route: Option<&'a str>,
    part: Option<u32>,
    forwarded: &'a Forwarded,
    fate: Fate,
    /// The body, or the reason why there is none.
    detail: String,
}

impl Printer {
    pub fn new(config: &Config, as_json: bool) -> Result<Self, String> {
        let outlines =
            config.routes.iter().map(|it| Outline::new(&it.destination).map_err(about(it)));
        let tools =
            shapers(config)?.into_iter().zip(outlines).map(|(it, outline)| Ok((it, outline?)));
        Ok(Self { tools: tools.collect::<Result<_, String>>()?, as_json })
    }

    pub fn show(
        &self,
        config: &Config,
        records: impl Iterator<Item = Result<FullRecord, String>>,
    ) -> Result<u8, u8> {
        let mut counts = [0_u64; 3];
        for read in records {
            let (record, headers) = read.map_err(fatal)?;
            let topic = &record.partition.topic;
            let at = config.engine.route_index(topic).or((self.tools.len() == 1).then_some(0));
            let unrouted =
                || format!("no route takes a record of {topic}; choose one with --route");
            let at = at.ok_or_else(|| fatal(unrouted()))?;
            let ((shaper, outline), route) =
                (&self.tools[at], config.routes[at].engine.name.as_deref());
            let of_body = |body: Result<Vec<u8>, String>| match body {
                Ok(body) => (Fate::Deliver, String::from_utf8_lossy(&body).into_owned()),
                Err(why) => (Fate::Poison, why),
            };
            let items = match shaper.event(&record, &|| headers.clone(), None) {
                Outcome::Deliver(body) => vec![(None, of_body(Ok(body)))],
                Outcome::Split(made) => {
                    made.parts.into_iter().map(|it| (Some(it.index), of_body(it.body))).collect()
                }
                Outcome::Filtered(why) => vec![(None, (Fate::Filtered, why.to_string()))],
                Outcome::Poison(why) => vec![(None, (Fate::Poison, why))],
                Outcome::Unavailable(why) => {
                    return Err(fatal(format!(
                        "cannot decode {}:{}: {why}",
                        record.partition, record.offset
                    )));
                }
            };
            let forwarded = &Forwarded::pick(&config.routes[at].forwarding, &headers);
            for (part, (fate, detail)) in items {
                counts[fate as usize] += 1;
                let item = Item { record: &record, route, part, forwarded, fate, detail };
                emit(&if self.as_json { item.json() } else { item.text(outline) })?;
            }
        }
        let [deliver, filtered, poison] = counts;
        let totals = format!("{deliver} to deliver, {filtered} filtered, {poison} poison.");
        Ok(if self.as_json {
            0
        } else {
            print(&format!("{totals} Nothing was sent or committed.\n"))
        })
    }
}

impl Item<'_> {
    fn text(&self, outline: &Outline) -> String {
        let (Self { record, detail, .. }, (word, style)) = (self, WORDS[self.fate as usize]);
        let part = self.part.map(|index| format!("#{index}")).unwrap_or_default();
        let place = escaped(&format!("{}:{}{part}", record.partition, record.offset));
        let route =
            self.route.map(|name| paint(FAINT, format!("  route {name}"))).unwrap_or_default();
        let mut lines = vec![format!("{}  {}{route}", paint(STRONG, place), paint(style, word))];
        let shown = escaped(detail);
        if self.fate == Fate::Deliver {
            let head = outline.lines(detail.as_bytes(), self.forwarded);
            lines.extend(head.iter().map(|line| paint(FAINT, escaped(line))));
            if shown != *detail {
                lines.push(paint(FAINT, "(the body's control characters are shown as escapes)"));
            }
        }
        format!("{}\n  {shown}\n\n", lines.join("\n  "))
    }

    /// The body is spliced in, since a parse could change its numbers. JSON has raw tabs and line ends
    /// only between tokens, and other control characters only in strings, where an escape means the same.
    fn json(&self) -> String {
        let (Self { record, detail, .. }, (outcome, _)) = (self, WORDS[self.fate as usize]);
        let (name, value) = match self.fate {
            Fate::Deliver => ("body", detail.replace(['\n', '\r', '\t'], " ")),
            _ => ("reason", json!(detail).to_string()),
        };
        let (topic, partition) = (json!(*record.partition.topic), record.partition.index);
        let part = self.part.map(|index| format!(r#""part":{index},"#)).unwrap_or_default();
        let route =
            self.route.map(|name| format!(r#""route":{},"#, json!(name))).unwrap_or_default();
        let headers = BTreeMap::from_iter(self.forwarded.texts());
        let headers = match self.fate == Fate::Deliver && !headers.is_empty() {
            true => format!(r#""headers":{},"#, json!(headers)),
            false => String::new(),
        };
        let offset = record.offset;
        escaped(&format!(
            r#"{{"topic":{topic},"partition":{partition},"offset":{offset},{part}{route}"outcome":"{outcome}",{headers}"{name}":{value}}}"#
        )) + "\n"
    }
}
