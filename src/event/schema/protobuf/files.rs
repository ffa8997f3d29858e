//! Parses a `.proto` text and its imports into a descriptor pool. An import is one of the schema's
//! references or is built in: no file is ever opened.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::DescriptorPool;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    UninterpretedOption,
};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::super::{MAX_DEPTH, Source, check_name};
use super::built_in;

/// No import can have this name by accident.
const ROOT: &str = "<schema>";
/// Bounds the pool's own recursion through `import public`.
const MAX_FILES: usize = 1000;

/// Gives the pool, and the schema's own file as it was parsed.
pub(super) fn load(source: &Source) -> Result<(DescriptorPool, FileDescriptorProto), String> {
    let root = parse(ROOT, &source.text)?;
    let mut pool = DescriptorPool::new();
    add(&mut pool, source, root.clone(), 0)?;
    // An `Any` can hold these without an import. Where the schema has brought its own copy under
    // another file name the pool refuses ours, and that copy serves.
    for name in ["any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"] {
        let _ = import(&mut pool, source, &format!("google/protobuf/{name}.proto"), 0);
    }
    Ok((pool, root))
}

fn import(
    pool: &mut DescriptorPool,
    source: &Source,
    name: &str,
    depth: usize,
) -> Result<(), String> {
    if pool.get_file_by_name(name).is_some() {
        return Ok(());
    }
    if depth > MAX_DEPTH {
        return Err(format!("its imports form a cycle, or a chain of more than {MAX_DEPTH}"));
    }
    if pool.files().len() >= MAX_FILES {
        return Err(format!("it imports more than {MAX_FILES} files"));
    }
    let file = if let Ok(file) = GoogleFileResolver::new().open_file(name) {
        file.into()
    } else if let Some((_, text)) = source.references.iter().find(|(known, _)| known == name) {
        parse(name, text)?
    } else if let Some(text) = built_in::text(name) {
        parse(name, &text)?
    } else {
        return Err(format!("it imports {name:?}, which is not among its references"));
    };
    add(pool, source, file, depth)
}

fn add(
    pool: &mut DescriptorPool,
    source: &Source,
    mut file: FileDescriptorProto,
    depth: usize,
) -> Result<(), String> {
    prune(&mut file)?;
    for name in &file.dependency {
        import(pool, source, name, depth + 1)?;
    }
    pool.add_file_descriptor_proto(file).map_err(|error| error.to_string())
}

fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, String> {
    // Some serializers register a compiled file in base64, and some registries hand it back as it came.
    let compiled = BASE64_STANDARD.decode(text.trim()).ok().filter(|bytes| !bytes.is_empty());
    if let Some(file) = compiled.and_then(|bytes| FileDescriptorProto::decode(&*bytes).ok()) {
        return Ok(FileDescriptorProto { name: Some(name.into()), ..file });
    }
    // Only the debug form has the line and column.
    File::from_source(name, text).map(Into::into).map_err(|error| format!("{error:?}"))
}

/// Keeps only what decides how bytes are read. The pool interprets a custom option by recursion
/// with no bound, and refuses one that is newer than our copy of the file that declares it.
fn prune(file: &mut FileDescriptorProto) -> Result<(), String> {
    file.options = None;
    file.source_code_info = None;
    file.service.clear();
    let scope = file.package().len();
    prune_scope(scope, &mut file.message_type, &mut file.enum_type, &mut file.extension)
}

fn prune_scope(
    scope: usize,
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    extensions: &mut [FieldDescriptorProto],
) -> Result<(), String> {
    check_name(scope)?;
    extensions.iter_mut().for_each(prune_field);
    for symbols in enums {
        check_name(scope + symbols.name().len())?;
        symbols.value.iter_mut().for_each(|value| value.options = None);
        let options = symbols.options.get_or_insert_default();
        options.uninterpreted_option.retain(|option| is_on(option, "allow_alias"));
    }
    for message in messages {
        message.field.iter_mut().for_each(prune_field);
        message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
        message.extension_range.iter_mut().for_each(|range| range.options = None);
        if let Some(options) = &mut message.options {
            // Confluent's Java serializer registers a map as a message with this option.
            if options.uninterpreted_option.iter().any(|option| is_on(option, "map_entry")) {
                options.map_entry = Some(true);
            }
            options.uninterpreted_option.clear();
        }
        let scope = scope + 1 + message.name().len();
        prune_scope(
            scope,
            &mut message.nested_type,
            &mut message.enum_type,
            &mut message.extension,
        )?;
    }
    Ok(())
}

fn prune_field(field: &mut FieldDescriptorProto) {
    field.options = None;
    field.default_value = None;
}

fn is_on(option: &UninterpretedOption, name: &str) -> bool {
    matches!(&option.name[..], [only] if !only.is_extension && only.name_part == name)
        && option.identifier_value() == "true"
}
