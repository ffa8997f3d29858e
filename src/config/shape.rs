//! Resolves what an event looks like. Expressions are compiled here, so that their mistakes are
//! reported with all the others.

use std::cell::Cell;
use std::path::Path;

use super::reader::{Reader, quoted};
use super::secrets::{decode_text, read_file};
use super::setting::Setting;
use super::settings::*;
use super::typed::Origin;
use super::values::{self, Parsed};
use crate::event::ValueFormat::{Auto, Base64, Json, Registry, Text};
use crate::event::{Expression, HashKeys, Shape, Split, Template, Tombstones};

pub(super) fn shape(reader: &mut Reader) -> Option<Shape> {
    let value_format = reader.choice(&VALUE_FORMAT, &[Json, Text, Base64, Registry, Auto]);
    let key_format = reader.choice(&KEY_FORMAT, &[Text, Json, Base64, Registry, Auto]);
    let tombstones = reader.choice(&TOMBSTONES, &[Tombstones::Deliver, Tombstones::Skip]);
    let max_record_bytes = reader.one(&MAX_RECORD_BYTES, values::size);
    let refusals = reader.findings.refusals.len();
    let hash_keys = hash_keys(reader);
    let has_every_key = reader.findings.refusals.len() == refusals;
    let shape = Shape {
        filters: expressions(reader, &FILTER),
        split: reader.one(&SPLIT, Split::compile),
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
        hash_keys,
        quote_payloads: reader.switch(&LOG_PAYLOADS),
        // Last, so that one of these hides no mistake above.
        value_format: value_format?,
        key_format: key_format?,
        tombstones: tombstones?,
        max_record_bytes: max_record_bytes?,
    };
    // The name is not repeated, nor the expression: people put the secret itself there.
    if has_every_key && shape.hash_keys_used().any(|name| !shape.hash_keys.has(name)) {
        reader.refuse(format!(
            "hmac_sha256 is given a name that no {HASH_KEY} has; keep the secret in a file, name \
             it with --hash-key NAME=FILE, and write hmac_sha256(\"NAME\")"
        ));
    }
    Some(shape)
}

fn hash_keys(reader: &mut Reader) -> HashKeys {
    let mut keys = HashKeys::default();
    for (name, secret) in reader.many_with_origins(&HASH_KEY, hash_key) {
        if keys.has(&name) {
            reader.refuse_value(&HASH_KEY, &format!("{name} is set twice; keep one of the two"));
        }
        keys.add(name, secret.as_bytes());
    }
    keys
}

/// No error repeats what follows the name, which may be the secret in place of its file.
fn hash_key(text: &str, origin: &Origin) -> Parsed<(String, String)> {
    let (name, file) = text.split_once('=').ok_or("write NAME=FILE, such as users=users.key")?;
    let path = origin.directory().unwrap_or(Path::new("")).join(file.trim());
    let hidden = |why: String| why.replacen(&path.display().to_string(), "the key's file", 1);
    match decode_text(&read_file(&path).map_err(hidden)?).as_deref().map(str::trim) {
        Ok("") | Err(_) => {
            Err("the key's file is empty, or not text; make one with openssl rand -hex 32".into())
        }
        Ok(secret) => Ok((values::name(name.trim())?, secret.to_owned())),
    }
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
        let why = "with no placeholder every record has the same id, and Duraton would drop all but the \
                   first; write a placeholder such as \\(.value.id), in single quotes";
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
        Some((name, _)) if name.contains("\\(") => Err(
            "a tag's name can't have a placeholder; write NAME=TEXT, with the placeholders in TEXT"
                .into(),
        ),
        Some((name, text)) => {
            let name = values::name(name.trim())?;
            let template = Template::compile(&format!("the tag {name}"), text)?;
            Ok((name, template))
        }
        None => Err("write NAME=TEXT, such as region=\\(.value.region)".into()),
    }
}
