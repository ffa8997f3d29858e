//! A stand-in for a schema registry, for the faults and logins that a real one can't be made to show.

use std::sync::{Arc, Mutex};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::{Answer, Duraton, Launch, Record, Request, Scene};

pub struct Registry {
    pub http: Duraton,
    store: Arc<Mutex<Store>>,
}

#[derive(Default)]
struct Store(Vec<Version>);

struct Version {
    /// With its context, as in `:.staging:orders-value`.
    subject: String,
    number: usize,
    /// Counted from 1 in each context.
    id: u32,
    guid: String,
    document: Value,
    soft_deleted: bool,
}

impl Registry {
    pub fn start() -> Self {
        Self::on(Duraton::start())
    }

    pub fn on(http: Duraton) -> Self {
        let registry = Self { http, store: Arc::default() };
        registry.intercept(|_| None);
        registry
    }

    /// From now on the script sees each request first, and may answer in the registry's place.
    pub fn intercept(&self, script: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static) {
        let store = self.store.clone();
        self.http.answer(move |request| {
            script(request).unwrap_or_else(|| store.lock().unwrap().answer(request))
        });
    }

    /// Answers 401 to any other `Authorization` header, and echoes it.
    pub fn admit(&self, authorization: String) {
        self.intercept(move |request| {
            let sent = request.header("authorization").unwrap_or("nothing");
            (sent != authorization).then(|| error(401, &format!("Unauthorized: {sent}")))
        });
    }

    /// An Avro schema. Each reference is to version 1 of a subject, whose name it shares.
    pub fn add(&self, subject: &str, schema: Value, references: &[&str]) -> u32 {
        let reference = |name| json!({"name": name, "subject": name, "version": 1});
        let references = Vec::from_iter(references.iter().map(reference));
        self.add_document(subject, json!({"schema": schema.to_string(), "references": references}))
    }

    pub fn add_document(&self, subject: &str, document: Value) -> u32 {
        self.store.lock().unwrap().add(subject, document).id
    }

    pub fn soft_delete(&self, id: u32) {
        self.store.lock().unwrap().0[id as usize - 1].soft_deleted = true;
    }

    /// The path of each request so far.
    pub fn asked(&self) -> Vec<String> {
        self.http.requests().into_iter().map(|request| request.path).collect()
    }

    pub fn connector(&self, scene: &Scene) -> Launch {
        reading(scene, &self.http.url())
    }
}

pub fn reading(scene: &Scene, url: &str) -> Launch {
    scene.connector().args(["--value-format", "registry", "--schema-registry", url])
}

/// In Avro, the payload is the number 21.
pub fn framed(id: u32) -> Record {
    Record::new([&[0][..], &id.to_be_bytes(), &[42]].concat())
}

/// The schema header for the `position`th schema that was added, counting from 1.
pub fn guid_header(position: u128) -> Vec<u8> {
    [&[1][..], &position.to_be_bytes()].concat()
}

/// The code starts with the HTTP status.
pub fn error(code: u32, message: &str) -> Answer {
    let status = code.to_string()[..3].parse().unwrap();
    reply(status, &json!({"error_code": code, "message": message}))
}

fn reply(status: u16, body: &Value) -> Answer {
    let kind = "application/vnd.schemaregistry.v1+json";
    Answer::status(status).header("Content-Type", kind).body(body.to_string())
}

/// The context, which is empty for the default one, and the rest.
fn split_context(subject: &str) -> (&str, &str) {
    subject.split_at(subject.rfind(':').map_or(0, |at| at + 1))
}

impl Version {
    fn context(&self) -> &str {
        split_context(&self.subject).0
    }

    fn in_full(&self) -> Answer {
        let mut document = self.document.clone();
        document["subject"] = self.subject.as_str().into();
        document["version"] = self.number.into();
        document["id"] = self.id.into();
        document["guid"] = self.guid.as_str().into();
        reply(200, &document)
    }
}

impl Store {
    fn add(&mut self, subject: &str, document: Value) -> &Version {
        let (context, _) = split_context(subject);
        let version = Version {
            subject: subject.into(),
            number: self.0.iter().filter(|it| it.subject == subject).count() + 1,
            id: self.0.iter().filter(|it| it.context() == context).count() as u32 + 1,
            guid: format!("00000000-0000-0000-0000-{:012x}", self.0.len() + 1),
            document,
            soft_deleted: false,
        };
        self.0.push(version);
        self.0.last().unwrap()
    }

    /// A subject with no context is looked for in the default one, and then in the others.
    fn under(&self, subject: &str, fits: impl Fn(&Version) -> bool) -> Option<&Version> {
        let all = || self.0.iter().rev().filter(|it| fits(it));
        (all().find(|it| it.subject == subject))
            .or_else(|| all().find(|it| split_context(&it.subject).1 == subject))
    }

    fn by_id(&self, id: &str, subject: &str) -> Option<&Version> {
        let (context, name) = split_context(subject);
        let fits = |it: &Version| it.id.to_string() == id;
        let in_context = self.0.iter().find(|it| fits(it) && it.context() == context);
        self.under(subject, fits).or(in_context.filter(|_| context.is_empty() || name.is_empty()))
    }

    fn answer(&mut self, request: &Request) -> Answer {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let path = Vec::from_iter(path.split('/').skip(1).map(decoded));
        let path = Vec::from_iter(path.iter().map(String::as_str));
        let (context, path) = match &path[..] {
            ["contexts", name, rest @ ..] => (format!(":{name}:"), rest),
            path => (String::new(), path),
        };
        let visible = |it: &Version| !it.soft_deleted || query.contains("deleted=true");
        let (found, rest) = match *path {
            ["schemas", "ids", id, ref rest @ ..] if id.parse::<i32>().is_ok() => {
                let subject = query.split('&').find_map(|pair| pair.strip_prefix("subject="));
                (self.by_id(id, &(context + &decoded(subject.unwrap_or_default()))), rest)
            }
            ["schemas", "guids", guid, ref rest @ ..] => {
                (self.0.iter().find(|it| it.guid == guid), rest)
            }
            ["subjects", subject, ..] if request.method == "POST" => {
                let document = request.json();
                let is_same = |it: &Version| it.document["schema"] == document["schema"];
                let known = self.under(subject, is_same).map(Version::in_full);
                return known.unwrap_or_else(|| self.add(subject, document).in_full());
            }
            ["subjects", subject, "versions", number] => {
                let fits = |it: &Version| number == "latest" || it.number.to_string() == number;
                let found = self.under(subject, |it| fits(it) && visible(it));
                return found.map_or_else(|| error(40401, "Subject not found"), Version::in_full);
            }
            ["subjects", subject, "versions"] => {
                let own = self.0.iter().filter(|it| it.subject == subject && visible(it));
                return match Vec::from_iter(own.map(|it| it.number)) {
                    numbers if numbers.is_empty() => error(40401, "Subject not found"),
                    numbers => reply(200, &json!(numbers)),
                };
            }
            _ => return error(404, "HTTP 404 Not Found"),
        };
        match (found, rest) {
            (None, _) => error(40403, "Schema not found"),
            (Some(it), ["versions"]) => {
                reply(200, &json!([{"subject": it.subject, "version": it.number}]))
            }
            (Some(it), ["ids"]) => {
                let context = Some(it.context().trim_matches(':')).filter(|it| !it.is_empty());
                reply(200, &json!([{"context": context.unwrap_or("."), "id": it.id}]))
            }
            (Some(it), _) => reply(200, &it.document),
        }
    }
}
