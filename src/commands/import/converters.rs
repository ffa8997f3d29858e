//! Converters, as formats and the schema registry.

use super::document::Text;
use super::endpoint::set_store;
use super::sink::Sink;
use crate::config::client_file::java::is_in;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Converter {
    Json,
    /// With `schemas.enable`.
    JsonEnvelope,
    String,
    Bytes,
    Avro,
    Protobuf,
    JsonSchema,
}

/// Each with its package, its class without `Converter`, and Confluent Cloud's name for it.
const CLASSES: [(Converter, &str, &str, &str); 6] = [
    (Converter::Json, "org.apache.kafka.connect.json.", "Json", "JSON"),
    (Converter::String, "org.apache.kafka.connect.storage.", "String", "STRING"),
    (Converter::Bytes, "org.apache.kafka.connect.converters.", "ByteArray", "BYTES"),
    (Converter::Avro, "io.confluent.connect.avro.", "Avro", "AVRO"),
    (Converter::Protobuf, "io.confluent.connect.protobuf.", "Protobuf", "PROTOBUF"),
    (Converter::JsonSchema, "io.confluent.connect.json.", "JsonSchema", "JSON_SR"),
];

/// These are about writing, caching or Java's classes.
const HARMLESS: &str = "\
    schemas.cache.size schemas.cache.config decimal.format plugin.version auto.register.schemas
    normalize.schemas connect.meta.data enhanced.avro.schema.support latest.compatibility.strict
    enhanced.protobuf.schema.support key.subject.name.strategy value.subject.name.strategy
    reference.subject.name.strategy max.schemas.per.subject ignore.default.for.nullables
    specific.avro.reader converter.type use.apache.http.client basic.auth. bearer.auth. schema.registry.";

impl Converter {
    pub fn format(self) -> &'static str {
        match self {
            Self::Json | Self::JsonEnvelope => "json",
            Self::String => "text",
            Self::Bytes => "base64",
            Self::Avro | Self::Protobuf | Self::JsonSchema => "registry",
        }
    }

    pub fn has_registry(self) -> bool {
        self.format() == "registry"
    }

    /// The jq that gives what it decodes the schema that Connect's transforms would see.
    pub fn reader(self) -> Option<&'static str> {
        match self {
            Self::JsonEnvelope => Some("connect_read"),
            Self::String => Some(r#"connect_read_as("string")"#),
            Self::Bytes => Some(r#"connect_read_as("bytes")"#),
            _ => None,
        }
    }
}

/// The options of one converter.
struct Options {
    prefix: String,
    entries: Vec<(String, String)>,
}

impl Options {
    /// With its whole key.
    fn take(&mut self, name: &str) -> Option<(String, String)> {
        let at = self.entries.iter().position(|(key, _)| key == name)?;
        let (_, value) = self.entries.remove(at);
        Some((format!("{}{name}", self.prefix), value))
    }

    /// The registry's login may be given with or without `schema.registry.` before it.
    fn take_login(&mut self, name: &str) -> Option<(String, String)> {
        self.take(&format!("schema.registry.{name}")).or(self.take(name))
    }
}

/// Sets the format of `side`, which is `key` or `value`. `None` if the converter is unresolved.
/// `has_registry` says that the other side has set the registry.
pub fn translate(sink: &mut Sink, side: &str, has_registry: bool) -> Option<Converter> {
    let (key, ours) = (format!("{side}.converter"), format!("{side}Format"));
    let prefix = format!("{key}.");
    let of_cloud = sink.take(if side == "key" { "input.key.format" } else { "input.data.format" });
    let (mut class, mut entries) = (sink.take(&key).or(of_cloud), sink.config.take_under(&prefix));
    if class.is_none() && sink.has_worker {
        if !entries.is_empty() {
            let text =
                format!("Connect ignores these in a sink with no {key}, and uses the worker's");
            sink.note(&format!("{prefix}*"), &text);
        }
        (class, entries) = (sink.worker.take(&key), sink.worker.take_under(&prefix));
    }
    entries.retain(|(_, value)| !value.is_empty());
    let mut options = Options { prefix, entries };
    let Some(class) = class else {
        let why = format!(
            "the sink leaves it to the worker, so the format is not known. Import again with \
             --worker FILE, or with the worker's {key} settings added to the sink's"
        );
        sink.unresolved(&key, &why);
        return None;
    };
    let is_named = |(_, package, name, of_cloud): &(_, &str, &str, &str)| {
        let bare = class.strip_prefix(package).unwrap_or(&class);
        bare.strip_suffix("Converter").unwrap_or(bare) == *name || class == *of_cloud
    };
    let Some((mut converter, ..)) = CLASSES.into_iter().find(is_named) else {
        let why =
            format!("{class} can't run here. Set duraton.{ours} to what reads the same bytes");
        sink.unresolved(&key, &why);
        return None;
    };
    let schemas = options.take("schemas.enable");
    if converter == Converter::Json {
        match schemas.map(|(key, value)| (key, value.to_ascii_lowercase().parse())) {
            Some((_, Ok(false))) => {}
            None if sink.is_cloud => {}
            None | Some((_, Ok(true))) => converter = Converter::JsonEnvelope,
            Some((key, Err(_))) => {
                sink.unresolved(&key, "it is neither true nor false. Correct it, and import again");
            }
        }
    }
    sink.out.set_literal(&ours, converter.format());
    if converter.has_registry() && !has_registry {
        registry(sink, &mut options);
    }
    for (name, value) in &options.entries {
        let (key, value) = (format!("{}{name}", options.prefix), value.to_ascii_lowercase());
        match (name.as_str(), value.as_str()) {
            ("replace.null.with.default", "true")
            | ("use.latest.version" | "flatten.singleton.unions", "false") => {}
            ("converter.encoding" | "encoding", "utf-8" | "utf8") => {}
            ("replace.null.with.default", _) if converter != Converter::JsonEnvelope => {}
            ("replace.null.with.default", _) => sink.unresolved(
                &key,
                "connect_read puts a field's default in place of a null, and so may the sink when \
                 it writes the body. To keep the nulls, read .value.payload instead",
            ),
            _ if is_in(HARMLESS, name) => sink.leave_out(&key),
            _ => sink.unresolved(
                &key,
                "this option is not translated, and may change what the converter gives. Compare \
                 `preview` with what the sink sends",
            ),
        }
    }
    Some(converter)
}

/// Says how the data differs from the sink's.
pub fn remark(sink: &mut Sink, converter: Converter) {
    const KEY: &str = "value.converter";
    // Under any other converter there are no decimals, or they are numbers already.
    if converter != Converter::JsonEnvelope {
        sink.take("json.decimal.format");
    }
    match converter {
        Converter::String => sink.note(
            KEY,
            "the data is the value as one string. If the values are JSON, set duraton.valueFormat \
             to json",
        ),
        Converter::Bytes => sink.note(
            KEY,
            "the data is the value in base64. If the values are JSON, set duraton.valueFormat to \
             json",
        ),
        Converter::Avro => sink.note(
            KEY,
            "Avro's dates and times come as ISO text, its decimals as numbers, and a union as its \
             value alone. Connect gives numbers, base64 and an object: look at `preview`",
        ),
        Converter::Protobuf => sink.unresolved(
            KEY,
            "Protobuf comes in its canonical JSON, with names in lowerCamelCase, 64-bit integers \
             as text and unset fields left out, where Connect keeps the names of the .proto. Look \
             at `preview`, and correct the names in duraton.transforms and in the workflows",
        ),
        Converter::JsonSchema => sink.unresolved(
            KEY,
            "the JSON is sent as it was written, where Connect keeps only the fields that its \
             schema has, and adds their defaults. Look at `preview`, and if records have other \
             fields that must not be sent, delete them in duraton.transforms",
        ),
        _ => {}
    }
}

fn registry(sink: &mut Sink, options: &mut Options) {
    let url = match options.take("schema.registry.url") {
        Some((key, list)) => {
            let next = list.find(",http").or(list.find(", http"));
            if next.is_some() {
                sink.note(&key, "only the first URL is used");
            }
            sink.url("schema.registry.url", &list[..next.unwrap_or(list.len())], None)
        }
        None => sink.out.variable("schema.registry.url", "the schema registry's URL"),
    };
    let context = sink.take("schema.context.name").filter(|name| name != "default");
    let context =
        context.map(|name| Text::literal(&format!("/contexts/.{}", name.trim_matches('.'))));
    sink.out.set("schemaRegistry.url", &Text(url.0 + &context.map(|it| it.0).unwrap_or_default()));

    // As in Confluent's client, a login counts only where its source is chosen.
    let basic = options.take_login("basic.auth.credentials.source");
    let bearer = options.take_login("bearer.auth.credentials.source");
    let mut settings = Vec::new();
    for (key, source) in basic.iter().chain(&bearer) {
        match source.as_str() {
            "URL" => {}
            "USER_INFO" => settings.push(("login", "basic.auth.user.info")),
            "STATIC_TOKEN" => settings.push(("token", "bearer.auth.token")),
            "OAUTHBEARER" => settings.extend([
                ("oauth.tokenUrl", "bearer.auth.issuer.endpoint.url"),
                ("oauth.clientId", "bearer.auth.client.id"),
                ("oauth.clientSecret", "bearer.auth.client.secret"),
                ("oauth.scope", "bearer.auth.scope"),
            ]),
            _ => sink
                .unresolved(key, "it has no equivalent. Set duraton.schemaRegistry.login or token"),
        }
    }
    if settings.is_empty() && basic.is_none() {
        settings.push(("login", "basic.auth.user.info"));
    }
    for (ours, name) in settings {
        let Some((key, value)) = options.take_login(name) else { continue };
        let text = match ours {
            "oauth.tokenUrl" => sink.url(&key, &value, None),
            "oauth.clientId" | "oauth.scope" => sink.plain(&key, &value),
            _ => {
                sink.secret_as(&format!("registry.{ours}"), &format!("the value of {key}"), &value)
            }
        };
        sink.out.set(&format!("schemaRegistry.{ours}"), &text);
    }
    if sink.is_cloud && basic.is_none() {
        let login = sink.out.variable("registry.login", "the schema registry's KEY:SECRET");
        sink.out.set("schemaRegistry.login", &login);
    }
    let headers = [
        ("target-sr-cluster", "bearer.auth.logical.cluster"),
        ("Confluent-Identity-Pool-Id", "bearer.auth.identity.pool.id"),
    ];
    let headers = Vec::from_iter(headers.into_iter().filter_map(|(header, name)| {
        options.take_login(name).map(|(key, value)| (header.to_owned(), sink.plain(&key, &value)))
    }));
    sink.out.set_map("schemaRegistry.headers", &headers);

    let stores: [(&str, &[&str]); 2] = [
        ("schema.registry.ssl.truststore", &["schemaRegistry.caFile"]),
        ("schema.registry.ssl.keystore", &["schemaRegistry.certFile", "schemaRegistry.keyFile"]),
    ];
    for (store, settings) in stores {
        let entries = options.entries.extract_if(.., |(name, _)| name.starts_with(store));
        let entries =
            Vec::from_iter(entries.map(|(name, value)| (name[store.len()..].into(), value)));
        set_store(sink, &format!("{}{store}", options.prefix), &entries, settings);
    }
}
