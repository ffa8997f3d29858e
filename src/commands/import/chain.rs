//! Strings the transforms and their predicates together, as filters, transforms and an event name.
//!
//! Between our transforms only the value goes on. So a chain in which a later step needs a changed
//! key, topic or header becomes one expression over the whole record.

use super::converters::{self, Converter};
use super::document::{quoted, shown};
use super::jq::Pattern;
use super::sink::{Product, Sink};
use super::transforms::{self, Edit, NEEDS_SCHEMA, Options, PACKAGE, Part};
use crate::event::Expression;

#[derive(Clone)]
struct Condition {
    reads: Part,
    /// The jq for when it holds, and for when it does not.
    tests: [String; 2],
}

#[derive(Clone)]
struct Step {
    about: String,
    when: Option<Condition>,
    /// `None` keeps the place of a transform that is unresolved.
    edit: Option<Edit>,
}

impl Step {
    fn always(about: &str, edit: Edit) -> Self {
        Self { about: about.into(), when: None, edit: Some(edit) }
    }

    fn target(&self) -> Option<&Part> {
        match &self.edit {
            Some(Edit::Update(part, _) | Edit::Assign(part, ..)) => Some(part),
            _ => None,
        }
    }

    fn reads(&self) -> Vec<Part> {
        let mut reads = match &self.edit {
            Some(Edit::Update(part, _)) => vec![part.clone()],
            Some(Edit::Assign(.., reads)) => reads.clone(),
            _ => Vec::new(),
        };
        if let Some(condition) = &self.when {
            reads.extend([condition.reads.clone()].into_iter().chain(self.target().cloned()));
        }
        reads
    }

    /// The jq that is true of a record that a `Filter` keeps.
    fn keeps(&self) -> &str {
        self.when.as_ref().map_or("false", |condition| &condition.tests[1])
    }

    /// From the record to the new form of the part that it changes, or of the value.
    fn result(&self) -> Option<String> {
        let (part, code) = match self.edit.as_ref()? {
            Edit::Drop => return Some(format!("select({}) | .value", self.keeps())),
            Edit::Update(part, code) => (part, format!("{} | {code}", part.path())),
            Edit::Assign(part, code, _) => (part, code.clone()),
        };
        Some(match &self.when {
            Some(it) => format!("if {} then {code} else {} end", it.tests[0], part.path()),
            None => code,
        })
    }

    /// From the record to the record.
    fn statement(&self) -> Option<String> {
        let code = match self.edit.as_ref()? {
            Edit::Drop => return Some(format!("select({})", self.keeps())),
            Edit::Update(part, code) if code.contains(['|', '=']) => {
                format!("{} |= ({code})", part.path())
            }
            Edit::Update(part, code) => format!("{} |= {code}", part.path()),
            Edit::Assign(part, code, _) => format!("{} = ({code})", part.path()),
        };
        Some(match &self.when {
            Some(condition) => format!("if {} then {code} end", condition.tests[0]),
            None => code,
        })
    }
}

pub fn translate(sink: &mut Sink) {
    sink.out.heading("What an event looks like.");
    let value = converters::translate(sink, "value", false);
    value.into_iter().for_each(|converter| converters::remark(sink, converter));
    let (mut steps, leaves_dates) = steps(sink, value);

    let mut has_registry = value.is_some_and(Converter::has_registry);
    let first_of_key = steps.iter().find(|step| step.target() == Some(&Part::Key));
    if first_of_key.is_some_and(|step| step.reads().contains(&Part::Key)) {
        let key = converters::translate(sink, "key", has_registry);
        has_registry |= key.is_some_and(Converter::has_registry);
        let step = |code: &str| Step::always("key.converter", Edit::Update(Part::Key, code.into()));
        steps.splice(..0, key.and_then(Converter::reader).map(step));
    } else {
        sink.take("input.key.format");
        if !sink.config.take_under("key.converter").is_empty() {
            sink.leave_out("key.converter");
        }
    }
    if has_registry {
        steps.retain(
            |step| !matches!(&step.edit, Some(Edit::Update(_, code)) if code == NEEDS_SCHEMA),
        );
    }
    let touches_value = steps.iter().any(|step| {
        step.target() == Some(&Part::Value)
            || matches!(step.edit, Some(Edit::Assign(Part::Key, ..)))
    });
    let reader = value.and_then(Converter::reader);
    let reader = reader.filter(|_| touches_value || value == Some(Converter::JsonEnvelope));
    if let Some(code) = reader {
        for condition in steps.iter_mut().filter_map(|step| step.when.as_mut()) {
            let typed = |test: &str| match test {
                ".value == null" => ".value | connect_is_null".into(),
                ".value != null" => ".value | connect_is_null | not".into(),
                other => other.to_owned(),
            };
            condition.tests = condition.tests.each_ref().map(|test| typed(test));
        }
        for step in steps.iter_mut().filter(|step| step.edit.is_none()) {
            step.about +=
                ". The value has its schema here: change it as in .value | connect_fields(del(.a))";
        }
        let about = "value.converter: the value with its schema";
        steps.insert(0, Step::always(about, Edit::Update(Part::Value, code.into())));
    }
    if reader.is_some() || leaves_dates {
        let unwrap = Edit::Update(Part::Value, "connect_payload".into());
        steps.push(Step::always("Back to plain JSON, after which any jq can follow", unwrap));
    }
    let event_name = event_name(&steps);
    // The JSON text `null` is no tombstone here, and is one to Connect.
    let is_exact = steps.is_empty() && value.is_some_and(|it| it.format() != "json");
    steps.extend(tombstones(sink, is_exact));
    write(sink, steps);
    if let Some(name) = event_name {
        sink.out.comment("The topic, as the routers leave it.");
        sink.out.set_literal("eventName", &format!("\\({name})"));
    }
}

/// Also says whether a value with no schema may be left with a date in it.
fn steps(sink: &mut Sink, value: Option<Converter>) -> (Vec<Step>, bool) {
    let predicates = Vec::from_iter(sink.config.take_list("predicates").into_iter().map(|alias| {
        let options = options(sink, &format!("predicates.{alias}."));
        (alias, predicate(options))
    }));
    let aliases = sink.config.take_list("transforms");
    // `a.` is also the start of the keys of `a.b`.
    let mut longest_first = aliases.clone();
    longest_first.sort_by_key(|alias| usize::MAX - alias.len());
    let mut all = Vec::from_iter(longest_first.into_iter().map(|alias| {
        let options = options(sink, &format!("transforms.{alias}."));
        (alias, options)
    }));
    all.sort_by_key(|(alias, _)| aliases.iter().position(|listed| listed == alias));
    for prefix in ["transforms.", "predicates."] {
        for (rest, _) in sink.config.take_under(prefix) {
            let alias = format!("{prefix}{}", rest.split('.').next().unwrap_or_default());
            sink.note(
                &alias,
                &format!("Connect ignores it, since {} does not list it", prefix.trim_matches('.')),
            );
        }
    }

    let (mut steps, mut dates, mut has_dates) = (Vec::new(), Vec::new(), false);
    for (alias, mut options) in all {
        let (subject, class) = (format!("transforms.{alias}"), options.0.remove("type"));
        let class = class.unwrap_or_default();
        let name = class.strip_prefix(PACKAGE).unwrap_or(&class);
        let about = shown(&format!("{alias}: {name}"));
        let of_time = ["field", "target.type"].map(|option| options.0.get(option).cloned());
        let moves = options.0.get("operation").is_some_and(|it| it == "move");
        match translated(&about, name, options, &predicates, value) {
            Ok(own) => steps.extend(own),
            Err(why) => {
                let class = if class.is_empty() { "it" } else { &class };
                let why = format!(
                    "{class} is not translated, since {why}. Write what it does as jq, at the \
                     place that is marked in duraton.transforms"
                );
                sink.unresolved(&subject, &why);
                steps.push(Step { about: format!("UNRESOLVED {about}"), when: None, edit: None });
                continue;
            }
        }
        if let ("TimestampConverter$Value", [field, Some(to)]) = (name, of_time) {
            dates.retain(|(_, earlier)| *earlier != field);
            if to != "string" && to != "unix" && value == Some(Converter::Json) {
                dates.push((subject.clone(), field));
                has_dates = true;
            }
        }
        caveats(sink, &subject, name, moves, value);
    }
    for (subject, _) in dates {
        let why = "it leaves a date in a record with no schema, which JsonConverter can't write. \
            Here it is a number, as it would be with a schema: check that this is wanted";
        sink.unresolved(&subject, why);
    }
    (steps, has_dates)
}

fn options(sink: &mut Sink, prefix: &str) -> Options {
    let mut options = Options(sink.config.take_under(prefix).into_iter().collect());
    options.0.remove("plugin.version");
    options
}

fn translated(
    about: &str,
    class: &str,
    mut options: Options,
    predicates: &[(String, Result<Condition, String>)],
    value: Option<Converter>,
) -> Result<Vec<Step>, String> {
    let negate = options.get("negate")?.map(|it| it.to_ascii_lowercase().parse::<bool>());
    let is_negated = negate.unwrap_or(Ok(false)).map_err(|_| "its negate is not true or false")?;
    let mut about = about.to_owned();
    let mut when = None;
    if let Some(alias) = options.get("predicate")?.filter(|alias| !alias.is_empty()) {
        let (_, found) = (predicates.iter().find(|(known, _)| *known == alias))
            .ok_or_else(|| format!("predicates does not list {alias}"))?;
        let mut condition =
            found.clone().map_err(|why| format!("in its predicate {alias}, {why}"))?;
        condition.tests.rotate_left(usize::from(is_negated));
        about += &shown(&format!(", {} {alias}", if is_negated { "unless" } else { "if" }));
        when = Some(condition);
    }
    let edits = transforms::translate(class, &mut options, value)?;
    // Connect ignores it, but it may be a misspelt mask, or the option of a later Kafka.
    if let Some((option, _)) = options.0.iter().find(|(_, value)| !value.is_empty()) {
        return Err(format!("its option {option} is not known"));
    }
    let step = |edit| Step { about: about.clone(), when: when.clone(), edit: Some(edit) };
    let steps = Vec::from_iter(edits.into_iter().map(step));
    for code in steps.iter().filter_map(Step::statement) {
        Expression::compile("it", &code).map_err(|_| "jq does not take its pattern or its size")?;
    }
    Ok(steps)
}

fn predicate(mut options: Options) -> Result<Condition, String> {
    let class = options.required("type")?;
    let both = |test: String| [test.clone(), format!("{test} | not")];
    let name = class.strip_prefix(PACKAGE).and_then(|name| name.strip_prefix("predicates."));
    let (reads, tests) = match name.unwrap_or(&class) {
        "RecordIsTombstone" => (Part::Value, [".value == null".into(), ".value != null".into()]),
        "TopicNameMatches" => {
            let test = Pattern::new(&options.required("pattern")?)?.test();
            (Part::Topic, both(format!(".topic | {test}")))
        }
        "HasHeaderKey" => {
            let name = options.required("name")?;
            (Part::Header(name.clone()), both(format!(".headers | has({})", quoted(&name))))
        }
        _ => return Err(format!("{class} is not one of Connect's own")),
    };
    Ok(Condition { reads, tests })
}

/// Where a transform that is translated can still give other data.
fn caveats(sink: &mut Sink, subject: &str, class: &str, moves: bool, value: Option<Converter>) {
    let has_registry = value.is_some_and(Converter::has_registry);
    match class {
        "Flatten$Value" if has_registry => sink.unresolved(
            subject,
            "Connect makes a null for each field of a record that is null, and an expression, \
             which sees no schema, leaves one null. Look at `preview`",
        ),
        "TimestampConverter$Value" if has_registry => sink.unresolved(
            subject,
            "a field with a logical type comes as ISO text here. If this one has, put \
             `fromdate * 1000 | round` before connect_timestamp, and look at `preview`",
        ),
        "HeaderFrom$Value" if moves && sink.product != Product::Aiven => sink.unresolved(
            subject,
            "the fields leave the data, and the headers that they go to are not sent. If they \
             are needed, add them to duraton.tags, as in '\\($original.NAME)'",
        ),
        "InsertHeader" | "HeaderFrom$Value" | "HeaderFrom$Key" => sink.note(
            subject,
            "the header is not sent. duraton.httpHeaders, forwardHeaders and tags add some",
        ),
        "ValueToKey" => {
            sink.note(subject, "an event has no key; duraton.session is the nearest thing")
        }
        _ => {}
    }
}

/// What the sink does with a value that is null after the transforms.
fn tombstones(sink: &mut Sink, is_exact: bool) -> Option<Step> {
    const KEY: &str = "behavior.on.null.values";
    let usual = if sink.product == Product::Aiven { "fail" } else { "ignore" };
    match sink.choice(KEY, &["ignore", "log", "fail", "delete"]).unwrap_or(usual) {
        "fail" => {
            let code = "if . == null then error(\"the value is null\") end";
            Some(Step::always(
                "The sink fails on a tombstone",
                Edit::Update(Part::Value, code.into()),
            ))
        }
        "delete" => {
            let why = "no DELETE is sent here, and a tombstone becomes an event with no data and \
                no key. Put the key in duraton.session, or set duraton.tombstones to skip";
            sink.unresolved(KEY, why);
            None
        }
        _ if is_exact => {
            sink.out.set_literal("tombstones", "skip");
            None
        }
        _ => Some(Step {
            about: "The sink skips a tombstone".into(),
            when: predicate(Options([("type".into(), "RecordIsTombstone".into())].into())).ok(),
            edit: Some(Edit::Drop),
        }),
    }
}

/// The steps that `is_wanted` picks, and those that change what these read.
fn needed(steps: &[Step], is_wanted: impl Fn(&Step) -> bool) -> Vec<Step> {
    let (mut kept, mut read) = (Vec::new(), Vec::new());
    for step in steps.iter().rev() {
        if is_wanted(step) || step.target().is_some_and(|part| read.contains(part)) {
            read.extend(step.reads());
            kept.push(step.clone());
        }
    }
    kept.reverse();
    kept
}

/// A template sees the value after the transforms, so a router that asks about it starts anew.
fn event_name(steps: &[Step]) -> Option<String> {
    let steps = needed(steps, |step| step.target() == Some(&Part::Topic));
    let (last, earlier) = steps.split_last()?;
    let reads_value = steps.iter().any(|step| step.reads().contains(&Part::Value));
    let start = reads_value.then(|| ".value = $original".to_owned());
    let code = start.into_iter().chain(earlier.iter().filter_map(Step::statement));
    Some(Vec::from_iter(code.chain(last.result())).join(" | "))
}

fn write(sink: &mut Sink, steps: Vec<Step>) {
    // The key is not sent, but a record whose key fails a transform is not sent either.
    let steps =
        needed(&steps, |step| !matches!(step.target(), Some(Part::Topic | Part::Header(_))));
    let filters = steps.iter().take_while(|step| matches!(step.edit, Some(Edit::Drop))).count();
    let (filters, steps) = steps.split_at(filters);
    let filter = |step: &Step| (step.about.clone(), Some(step.keeps().to_owned()));
    sink.out.set_expressions("filters", &Vec::from_iter(filters.iter().map(filter)));

    let is_other = |step: &Step| step.target().is_some_and(|part| *part != Part::Value);
    let reads_other = |step: &Step| step.reads().iter().any(|part| *part != Part::Value);
    let first = steps.iter().position(is_other).unwrap_or(steps.len());
    let last = steps[first..].iter().rposition(|step| is_other(step) || reads_other(step));
    let (joined, after) = steps[first..].split_at(last.map_or(0, |last| last + 1));

    let alone = |step: &Step| (step.about.clone(), step.result());
    let mut items = Vec::from_iter(steps[..first].iter().map(alone));
    if !joined.is_empty() {
        // A comment that ended in a backslash would take the next line with it.
        let lines = |step: &Step| {
            let code = step.statement().map(|code| format!("{code} |\n")).unwrap_or_default();
            format!("# {}\n{code}", step.about.trim_end_matches(['\\', ' ']))
        };
        let about = "These steps share the changes to the key, the topic and the headers";
        items.push((about.into(), Some(String::from_iter(joined.iter().map(lines)) + ".value")));
    }
    items.extend(after.iter().map(alone));
    sink.out.set_expressions("transforms", &items);
}
