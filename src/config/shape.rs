//! Resolves what an event looks like. Expressions are compiled here, so that their mistakes are
//! reported with all the others.

use std::cell::Cell;

use super::Setting;
use super::findings::quoted;
use super::reader::Reader;
use super::settings::*;
use super::values::{self, Parsed};
use crate::event::ValueFormat::{Base64, Json, Registry, Text};
use crate::event::{Expression, Shape, Template, Tombstones};

pub(super) fn shape(reader: &mut Reader) -> Option<Shape> {
    let value_format = reader.choice(&VALUE_FORMAT, &[Json, Text, Base64, Registry]);
    let key_format = reader.choice(&KEY_FORMAT, &[Text, Json, Base64, Registry]);
    let tombstones = reader.choice(&TOMBSTONES, &[Tombstones::Deliver, Tombstones::Skip]);
    let max_record_bytes = reader.one(&MAX_RECORD_BYTES, values::size);
    Some(Shape {
        filters: expressions(reader, &FILTER),
        transforms: expressions(reader, &TRANSFORM),
        app: plain(reader, &APP, values::name),
        event_name: template(reader, &EVENT_NAME, "the event name"),
        dedupe_id: dedupe_id(reader),
        dedupe_prefix: plain(reader, &DEDUPE_PREFIX, |text| Ok(text.to_owned()))
            .unwrap_or_default(),
        runner: template(reader, &RUNNER, "the runner"),
        target_app: template(reader, &TARGET_APP, "the target app"),
        session: template(reader, &SESSION, "the session"),
        tags: tags(reader),
        hash_keys: Default::default(),
        quote_payloads: reader.switch(&LOG_PAYLOADS),
        // Last, so that one of these hides no mistake above.
        value_format: value_format?,
        key_format: key_format?,
        tombstones: tombstones?,
        max_record_bytes: max_record_bytes?,
    })
}

fn expressions(reader: &mut Reader, setting: &Setting) -> Vec<Expression> {
    let position = Cell::new(0);
    reader.many(setting, |text| {
        position.set(position.get() + 1);
        Expression::compile(&format!("{} {}", setting.flag, position.get()), text)
    })
}

/// Text that goes into the event, and is no template.
fn plain(
    reader: &mut Reader,
    setting: &Setting,
    parse: fn(&str) -> Parsed<String>,
) -> Option<String> {
    let text = reader.one(setting, parse)?;
    if Template::seems_meant(&text) {
        let subject = reader.describe(setting);
        reader.warn(format!("{subject}: it is sent as written, since this setting is no template"));
    }
    Some(text)
}

fn template(reader: &mut Reader, setting: &Setting, field: &str) -> Option<Template> {
    compiled(reader, setting, |text| Template::compile(field, text))
}

fn compiled(
    reader: &mut Reader,
    setting: &Setting,
    compile: impl Fn(&str) -> Parsed<Template>,
) -> Option<Template> {
    let template = reader.one(setting, |text| match text.trim() {
        "" => Err("that is empty; give a name, or leave it unset".into()),
        _ => compile(text),
    })?;
    warn_of_other_syntax(reader, setting, &template);
    Some(template)
}

fn warn_of_other_syntax(reader: &mut Reader, setting: &Setting, template: &Template) {
    if let Some((written, meant)) = template.other_syntax() {
        reader.warn(format!(
            "{}: {} is sent as written; for a field of the record, write {meant}",
            reader.describe(setting),
            quoted(written)
        ));
    }
}

fn dedupe_id(reader: &mut Reader) -> Option<Template> {
    let id = compiled(reader, &DEDUPE_ID, Template::compile_dedupe_id)?;
    if id.fixed().is_some() {
        let why = "with no hole every record has the same id, and Duraton would drop all but the \
                   first; write a hole such as \\(.value.id), in single quotes";
        reader.refuse_value(&DEDUPE_ID, why);
    }
    Some(id)
}

fn tags(reader: &mut Reader) -> Vec<(String, Template)> {
    let tags = reader.many(&TAG, tag);
    for (at, (name, template)) in tags.iter().enumerate() {
        warn_of_other_syntax(reader, &TAG, template);
        if tags[..at].iter().any(|(earlier, _)| earlier == name) {
            reader.refuse_value(&TAG, &format!("the tag {name} is set twice; keep one of the two"));
        }
    }
    tags
}

fn tag(text: &str) -> Parsed<(String, Template)> {
    match text.split_once('=') {
        Some((name, _)) if name.contains("\\(") => {
            Err("a tag's name can't have a hole; write NAME=TEXT, with the holes in TEXT".into())
        }
        Some((name, text)) => {
            let name = values::name(name.trim())?;
            let template = Template::compile(&format!("the tag {name}"), text)?;
            Ok((name, template))
        }
        None => Err("write NAME=TEXT, such as region=\\(.value.region)".into()),
    }
}
