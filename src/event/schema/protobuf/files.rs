//! Parses a `.proto` text and its imports. An import is one of the schema's references or is built
//! in: no file is ever opened.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use protox::file::{FileResolver, GoogleFileResolver};

use super::super::{MAX_DEPTH, Source};
use super::descriptor::{EDITIONS, File};
use super::{built_in, text};

const ROOT: &str = "<schema>";
const MAX_FILES: usize = 1000;

pub(super) const MESSAGE_SET: &str =
    "uses Protobuf's MessageSet encoding (message_set_wire_format), which can't be read";

pub(super) type FileId = usize;

#[derive(Default)]
pub(super) struct Files {
    /// Each after its imports.
    pub(super) all: Vec<Loaded>,
    /// The schema's own file. Those after it are there for an `Any` to hold.
    pub(super) root: FileId,
    by_name: HashMap<String, FileId>,
}

pub(super) struct Loaded {
    pub(super) file: File,
    /// The registry served it compiled, and not as text.
    pub(super) compiled: bool,
    imports: Vec<FileId>,
    public_imports: Vec<FileId>,
}

impl Files {
    pub(super) fn load(source: &Source) -> Result<Self, String> {
        let mut files = Self::default();
        files.root = files.add(source, parse(ROOT, &source.text)?, 0)?;
        for name in ["any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"] {
            files.import(source, &format!("google/protobuf/{name}.proto"), 0)?;
        }
        Ok(files)
    }

    /// The file whose messages the indexes count. One with no message stands for its public import.
    pub(super) fn indexed(&self) -> Result<&Loaded, String> {
        let mut loaded = &self.all[self.root];
        while loaded.file.messages.is_empty() {
            loaded = match loaded.public_imports[..] {
                [] => break,
                [only] => &self.all[only],
                _ => return Err("it has no message of its own, and several public imports".into()),
            };
        }
        Ok(loaded)
    }

    /// The files whose types this one may name.
    pub(super) fn visible_from(&self, id: FileId) -> HashSet<FileId> {
        let (mut visible, mut next) = (HashSet::from([id]), self.all[id].imports.clone());
        while let Some(id) = next.pop() {
            if visible.insert(id) {
                next.extend(&self.all[id].public_imports);
            }
        }
        visible
    }

    fn import(&mut self, source: &Source, name: &str, depth: usize) -> Result<FileId, String> {
        if let Some(&id) = self.by_name.get(name) {
            return Ok(id);
        }
        if depth > MAX_DEPTH {
            return Err(format!("its imports form a cycle, or a chain of more than {MAX_DEPTH}"));
        }
        if depth > 0 && self.all.len() >= MAX_FILES {
            return Err(format!("it imports more than {MAX_FILES} files"));
        }
        let file = if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            (convert(&file)?, true)
        } else if let Some((_, text)) = source.references.iter().find(|(known, _)| known == name) {
            parse(name, text)?
        } else if let Some(text) = built_in::text(name) {
            parse(name, &text)?
        } else {
            return Err(format!("it imports {name:?}, which is not among its references"));
        };
        let id = self.add(source, file, depth)?;
        self.by_name.insert(name.into(), id);
        Ok(id)
    }

    fn add(
        &mut self,
        source: &Source,
        (file, compiled): (File, bool),
        depth: usize,
    ) -> Result<FileId, String> {
        let imports = file.imports.iter().map(|name| self.import(source, name, depth + 1));
        let imports: Vec<_> = imports.collect::<Result<_, _>>()?;
        let public = file.public_imports.iter().filter_map(|&at| imports.get(at as usize));
        let public_imports = public.copied().collect();
        self.all.push(Loaded { file, compiled, imports, public_imports });
        Ok(self.all.len() - 1)
    }
}

/// Gives the file, and whether it came compiled.
fn parse(name: &str, text: &str) -> Result<(File, bool), String> {
    // Some serializers register a compiled file in base64, and some registries hand it back as it came.
    let compiled = BASE64_STANDARD.decode(text.trim()).ok().filter(|bytes| !bytes.is_empty());
    if let Some(file) = compiled.and_then(|bytes| File::decode(&*bytes).ok()) {
        return match (&*file.syntax, file.edition) {
            ("" | "proto2" | "proto3", _) => Ok((File { edition: None, ..file }, true)),
            ("editions", Some(edition)) if EDITIONS.iter().any(|known| known.1 == edition) => {
                Ok((file, true))
            }
            ("editions", edition) => {
                Err(text::unknown_edition(&format!("number {}", edition.unwrap_or(0))))
            }
            (syntax, _) => Err(format!("it has the unknown syntax {syntax:?}")),
        };
    }
    let (text, edition) = text::reduce(text)?;
    match protox::file::File::from_source(name, &text) {
        Ok(file) => Ok((File { edition, ..convert(&file)? }, false)),
        // Its extensions may have numbers that the parser refuses.
        Err(_) if text.contains("message_set_wire_format") => Err(format!("{name} {MESSAGE_SET}")),
        // Only the debug form has the line and column.
        Err(error) => Err(format!("{error:?}")),
    }
}

fn convert(file: &protox::file::File) -> Result<File, String> {
    File::decode(&*file.file_descriptor_proto().encode_to_vec()).map_err(|error| error.to_string())
}
