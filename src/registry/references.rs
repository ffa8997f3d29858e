//! Collects a schema and all that it refers to, within the limits.

use std::collections::HashSet;

use super::api::{Api, Document, MAX_SCHEMA_BYTES, Reference, context, too_large};
use crate::event::schema::{Kind, Missing, Source};

const MAX_REFERENCES: usize = 256;

/// Also returns the size of all the text.
pub(super) fn gather(
    api: &Api,
    document: Document,
    name: &str,
) -> Result<(Source, usize), Missing> {
    let kind = match document.schema_type.as_deref() {
        None | Some("" | "AVRO") => Kind::Avro,
        Some("PROTOBUF") => Kind::Protobuf,
        Some("JSON") => Kind::Json,
        Some(other) => {
            return Err(Missing::Unknown(format!(
                "{name} is of the type {}; only AVRO, PROTOBUF and JSON can be read",
                api.quote(other)
            )));
        }
    };
    let mut walk = Walk { api, name, seen: HashSet::new(), found: Vec::new(), bytes: 0 };
    let text = walk.visit(document)?;
    Ok((Source { kind, text, references: walk.found }, walk.bytes))
}

struct Walk<'a> {
    api: &'a Api,
    name: &'a str,
    /// A name can stand for only one schema, so its first use wins. That also ends a cycle.
    seen: HashSet<String>,
    /// Dependencies first.
    found: Vec<(String, String)>,
    bytes: usize,
}

impl Walk<'_> {
    /// Returns the document's own text.
    fn visit(&mut self, document: Document) -> Result<String, Missing> {
        let references = document.references.unwrap_or_default();
        let parent = document.subject.unwrap_or_default();
        self.bytes +=
            document.schema.len() + references.iter().map(Reference::bytes).sum::<usize>();
        if self.bytes > MAX_SCHEMA_BYTES {
            return Err(too_large(self.name));
        }
        for reference in references {
            if !self.seen.insert(reference.name.clone()) {
                continue;
            }
            if self.seen.len() > MAX_REFERENCES {
                return Err(Missing::Unknown(format!(
                    "{} is over the limit of {MAX_REFERENCES} references",
                    self.name
                )));
            }
            // A subject that names no context is in that of the schema that refers to it.
            let subject = match reference.subject.starts_with(":.") {
                true => reference.subject,
                false => format!("{}{}", context(&parent), reference.subject),
            };
            let name = format!(
                "version {} of the subject {}",
                reference.version,
                self.api.quote(&subject)
            );
            let found = self.api.by_version(&subject, reference.version, &name, Some(self.name))?;
            let text = self.visit(found)?;
            self.found.push((reference.name, text));
        }
        Ok(document.schema)
    }
}
