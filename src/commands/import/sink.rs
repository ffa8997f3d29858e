//! One import: the sink's and the worker's settings going in, and the document coming out.

use super::document::{Document, Text};
use super::input::Properties;
use super::secrets::{Providers, looks_random, without_references};
use crate::commands::output::some_of;
use crate::config::client_file::java::is_in;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Aiven,
    Confluent,
    ConfluentV2,
}

/// Each class, and whether it is Confluent Cloud's name for it.
const CLASSES: [(&str, Product, bool); 5] = [
    ("io.aiven.kafka.connect.http.HttpSinkConnector", Product::Aiven, false),
    ("io.confluent.connect.http.HttpSinkConnector", Product::Confluent, false),
    ("io.confluent.connect.http.sink.GenericHttpSinkConnector", Product::ConfluentV2, false),
    ("HttpSink", Product::Confluent, true),
    ("HttpSinkV2", Product::ConfluentV2, true),
];

/// These say how Connect runs, and nothing about what is sent. V2's count without their `api1.`.
const HARMLESS: &str = "\
    tasks.max tasks.max.enforce config.action.reload connector.plugin.version header.converter
    header.converter. errors.log.enable errors.log.include.messages errors.deadletterqueue.
    confluent.license confluent.license. confluent.topic confluent.topic. reporter. report.
    admin.override. topic.creation. http.connect.timeout.ms kafka.retry.backoff.ms
    retry.backoff.policy max.outstanding.records max.poll.records max.poll.interval.ms
    batch.key.pattern batch.separator regex.separator ssl.enabled https.ssl.enabled
    https.ssl.protocol https.ssl.enabled.protocols cloud.environment cloud.provider kafka.region
    kafka.service.account.id kafka.max.partition.validation.disable auto.restart.on.user.error
    connection.disallow. test.api http.path.parameters.separator http.request.parameters.separator
    allow.get.request.body key.subject.name.strategy value.subject.name.strategy batch.seperator
    https.ssl.endpoint.identification.algorithm https.ssl.keymanager.algorithm
    https.ssl.trustmanager.algorithm connection.allow. connector.egress.whitelist csfle.onFailure
    deletes.send.in.order schema.context.name sr.service.account.id _comment";

/// These are harmless at their defaults, which Confluent Cloud writes out.
const DEFAULTS: [(&str, &str); 3] =
    [("csfle.enabled", "false"), ("upsert.method", "none"), ("json.decimal.format", "base64")];

pub struct Sink {
    pub config: Properties,
    /// Empty where there is no `--worker`.
    pub worker: Properties,
    pub has_worker: bool,
    pub product: Product,
    pub is_cloud: bool,
    pub name: Option<String>,
    pub out: Document,
    providers: Providers,
    left_out: Vec<String>,
}

impl Sink {
    pub fn new(mut config: Properties, worker: Option<Properties>) -> Result<Self, String> {
        let (source, has_worker) = (config.source.clone(), worker.is_some());
        let mut worker = worker.unwrap_or_default();
        let class = config.take("connector.class").ok_or_else(|| {
            format!(
                "{source} has no connector.class; give the sink's JSON, as GET /connectors/NAME \
                 returns it, or its properties, and the worker's file with --worker"
            )
        })?;
        if class.starts_with(['"', '\'']) {
            return Err(format!(
                "the connector.class in {source} is in quotes, which Connect takes for part of a \
                 value; remove them from every value"
            ));
        }
        let known = match CLASSES.into_iter().find(|(known, ..)| *known == class) {
            // Connect also takes a class without its package, and then without `Connector`.
            _ if class.starts_with("HttpSink") && config.has("http.url") => Some(CLASSES[0]),
            None if class == "HttpSinkConnector" => Some(CLASSES[1]),
            found => found,
        };
        let (_, product, may_be_cloud) = known.ok_or_else(|| {
            let classes = CLASSES.map(|(class, ..)| class).join(", ");
            format!("the connector.class in {source} is no HTTP sink that is known here: {classes}")
        })?;
        if has_worker && !worker.has("bootstrap.servers") {
            return Err(format!(
                "{} has no bootstrap.servers; --worker takes the file that the worker starts with, \
                 such as connect-distributed.properties",
                worker.source
            ));
        }
        let (name, providers) = (config.take("name"), Providers::of(&mut worker));
        let signs = ["input.data.format", "kafka.api.key", "kafka.auth.mode"];
        let is_cloud = may_be_cloud && signs.iter().any(|key| config.has(key));
        let mut out = Document::default();
        out.title = match &name {
            Some(name) => format!("Imported from the Kafka Connect sink {name}."),
            None => "Imported from a Kafka Connect sink.".into(),
        };
        let left_out = Vec::new();
        Ok(Self { config, worker, has_worker, product, is_cloud, name, out, providers, left_out })
    }

    /// This product's key for what Confluent's first sink calls `key`.
    pub fn key<'k>(&self, key: &'k str) -> &'k str {
        match (self.product, key) {
            (Product::Aiven, "http.api.url") => "http.url",
            (Product::Aiven, "request.method") => "http.method",
            (Product::Aiven, "headers") => "http.headers.additional",
            (Product::Aiven, "auth.type") => "http.authorization.type",
            (Product::Aiven, "oauth2.token.url") => "oauth2.access.token.url",
            (Product::Aiven, "oauth2.token.property") => "oauth2.response.token.property",
            (Product::ConfluentV2, _) => match key {
                "http.api.url" => "http.api.base.url",
                "request.method" => "api1.http.request.method",
                "headers" => "api1.http.request.headers",
                "sensitive.headers" => "api1.http.request.sensitive.headers",
                "header.separator" => "api1.http.request.headers.separator",
                "batch.max.size" => "api1.max.batch.size",
                "batch.prefix" => "api1.batch.prefix",
                "batch.suffix" => "api1.batch.suffix",
                "batch.json.as.array" => "api1.batch.json.as.array",
                "behavior.on.null.values" => "api1.behavior.on.null.values",
                "request.body.format" => "api1.request.body.format",
                "regex.patterns" => "api1.regex.patterns",
                "regex.replacements" => "api1.regex.replacements",
                "http.request.timeout.ms" => "api1.http.request.timeout.ms",
                "max.retries" => "api1.max.retries",
                "retry.backoff.ms" => "api1.retry.backoff.ms",
                "retry.on.status.codes" => "api1.retry.on.status.codes",
                _ => key,
            },
            _ => key,
        }
    }

    /// By the name that [`Self::key`] takes.
    pub fn take(&mut self, key: &str) -> Option<String> {
        let key = self.key(key);
        self.config.take(key)
    }

    /// The setting's value among `choices`, in any case. Any other is unresolved.
    pub fn choice(&mut self, key: &str, choices: &[&'static str]) -> Option<&'static str> {
        let value = self.take(key)?;
        let found = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value));
        if found.is_none() {
            let why = format!(
                "its value is not {}, so it is not translated. Check what this file does instead",
                choices.join(" or ")
            );
            self.unresolved(key, &why);
        }
        found
    }

    pub fn is_true(&mut self, key: &str) -> bool {
        self.choice(key, &["true", "false"]) == Some("true")
    }

    pub fn unresolved(&mut self, key: &str, why: &str) {
        self.out.unresolved(self.key(key), why);
    }

    pub fn note(&mut self, key: &str, text: &str) {
        self.out.note(format!("{}: {text}", self.key(key)));
    }

    /// For a setting that has no equivalent, and whose loss changes no data.
    pub fn leave_out(&mut self, key: &str) {
        self.left_out.push(key.to_owned());
    }

    /// A value that is no secret. `key` is the setting that holds it.
    pub fn plain(&mut self, key: &str, value: &str) -> Text {
        let text = self.providers.translate(value, |_| true);
        text.unwrap_or_else(|| self.out.variable(key, &format!("the value of {key}")))
    }

    /// Connect's reference if the value is one, and else a new variable, named after `name`.
    pub fn secret_as(&mut self, name: &str, holds: &str, value: &str) -> Text {
        let text = self.providers.translate(value, |between| matches!(between, "" | ":"));
        text.filter(|_| !value.is_empty()).unwrap_or_else(|| self.out.variable(name, holds))
    }

    pub fn secret(&mut self, key: &str, value: &str) -> Text {
        self.secret_as(key, &format!("the value of {key}"), value)
    }

    /// A URL, with references for its login, its query, and a path that holds a token. `login` is
    /// one to put in its place.
    pub fn url(&mut self, key: &str, url: &str, login: Option<Text>) -> Text {
        let bare = without_references(url);
        let start = bare.find("://").filter(|at| *at <= 5).map_or(0, |at| at + 3);
        let end = bare.find(['?', '#']).unwrap_or(bare.len());
        // After a bare `?` in a password, there is no telling where the login ends.
        if start == 0 && !url.starts_with("${") || end < start || bare[end..].contains('@') {
            return self.secret(key, url);
        }
        let host = bare[start..end].rfind('@').map_or(start, |at| start + at + 1);
        let path = bare[host..end].find('/').map_or(end, |at| host + at);
        let hides_path = looks_random(&url[path..end]);
        let shown = [&url[..start], &url[host..if hides_path { path } else { end }]].concat();
        let Some(Text(mut text)) = self.providers.translate(&shown, |text| !text.contains(';'))
        else {
            return self.secret(key, url);
        };
        let own_login = url[start..host].trim_end_matches('@');
        let (path, query) = (&url[path..end], &url[end..]);
        let mut part = |name: &str, value: &str| {
            self.secret_as(&format!("{key}.{name}"), &format!("the {name} in {key}"), value).0
        };
        let login = login.map(|it| it.0);
        if let Some(login) =
            login.or_else(|| (!own_login.is_empty()).then(|| part("login", own_login)))
        {
            text = text.replacen("://", &format!("://{login}@"), 1);
        }
        if hides_path {
            text += &format!("/{}", part("path", &path[1..]));
        }
        if let Some(query) = query.strip_prefix('?').filter(|query| !query.is_empty()) {
            text += &format!("?{}", part("query", query));
        }
        Text(text)
    }

    /// Accounts for every setting that is left. One that is not known to be harmless is unresolved.
    pub fn finish(mut self) -> Document {
        for (key, value) in self.config.take_under("") {
            let name = key.strip_prefix("api1.").unwrap_or(&key);
            if is_in(HARMLESS, name) || DEFAULTS.contains(&(name, &value.to_ascii_lowercase())) {
                self.leave_out(&key);
            } else if self.config.says_something(&key) {
                let why = "this setting is not known here, so it is not translated. Check that it \
                    does not change what the sink sends, or where to";
                self.out.unresolved(&self.config.shown(&key), why);
            }
        }
        self.left_out.sort();
        self.left_out.dedup();
        for keys in self.left_out.chunks(10) {
            self.out.note(format!("left out, with no effect on the data: {}", some_of(keys)));
        }
        self.out
    }
}
