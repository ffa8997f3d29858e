//! A stand-in for a schema registry, for the faults and logins that a real one can't be made to show.

use std::sync::{Arc, Mutex};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::{Answer, Duraton, Launch, Record, Request, Scene};

pub struct Registry {
    pub http: Duraton,
    store: Arc<Mutex<Store>>,
}

/// A schema's id is its position, counting from 1.
#[derive(Default)]
struct Store(Vec<Version>);

/// Each subject has only its first.
struct Version {
    subject: String,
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
        let versions = &mut self.store.lock().unwrap().0;
        versions.push(Version { subject: subject.into(), document, soft_deleted: false });
        versions.len() as u32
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

/// The code starts with the HTTP status.
pub fn error(code: u32, message: &str) -> Answer {
    let status = code.to_string()[..3].parse().unwrap();
    reply(status, &json!({"error_code": code, "message": message}))
}

fn reply(status: u16, body: &Value) -> Answer {
    let kind = "application/vnd.schemaregistry.v1+json";
    Answer::status(status).header("Content-Type", kind).body(body.to_string())
}

impl Store {
    fn answer(&self, request: &Request) -> Answer {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            ["schemas", "ids", id] if id.parse::<i32>().is_ok() => {
                match id.parse().ok().and_then(|id: usize| self.0.get(id.checked_sub(1)?)) {
                    Some(version) => reply(200, &version.document),
                    None => error(40403, "Schema not found"),
                }
            }
            ["subjects", subject, "versions", number] => {
                let subject = percent_decode_str(subject).decode_utf8_lossy();
                let visible = |version: &Version| !version.soft_deleted || query == "deleted=true";
                match self.0.iter().find(|version| version.subject == subject && visible(version)) {
                    Some(version) if number == "1" => reply(200, &version.document),
                    Some(_) => error(40402, "Version not found"),
                    None => error(40401, "Subject not found"),
                }
            }
            _ => error(404, "HTTP 404 Not Found"),
        }
    }
}
