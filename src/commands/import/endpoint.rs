//! Where the sink sends its requests, with which headers and which login.

use ureq::http::HeaderName;

use super::document::Text;
use super::kafka::{store_format, truststore_remedy};
use super::secrets::{
    has_placeholder, has_reference, looks_random, may_name_a_secret, names_a_secret,
};
use super::sink::{Product, Sink};
use crate::config::client_file::java::is_in;

/// The connector sets these itself.
const OWN_HEADERS: &str = "\
    accept-encoding connection content-encoding content-length content-type expect keep-alive te
    trailer transfer-encoding upgrade proxy-authorization";

const PER_RECORD: &str = "it is filled in from each record, and every event goes to one URL with \
    the same headers. Put what it takes from the record in duraton.eventName, session or tags";

#[derive(Default)]
struct Headers(Vec<(String, Text)>);

pub fn translate(sink: &mut Sink) {
    sink.out.note(
        "the sink sent each value as the whole body. Here it is the data of a Duraton event that \
         is named after the topic, as in {\"name\":\"orders\",\"data\":VALUE,\"dedupeId\":…}",
    );
    sink.out.heading("Where to send it.");
    let methods = ["none", "basic", "static", "bearer", "api_key", "oauth2"];
    let method = sink.choice("auth.type", &methods).unwrap_or("none");
    url(sink, method);
    let mut headers = Headers::default();
    match method {
        "static" | "bearer" => {
            let key =
                if method == "static" { "http.headers.authorization" } else { "bearer.token" };
            let scheme = if method == "static" { "" } else { "Bearer " };
            let value = format!("{scheme}{}", sink.take(key).unwrap_or_default());
            headers.add(sink, key, "Authorization", &value, true);
        }
        "api_key" => api_key(sink, &mut headers),
        "oauth2" => oauth(sink),
        _ => {}
    }
    let separator = sink.take("header.separator");
    let separator =
        separator.unwrap_or(if sink.product == Product::Aiven { "," } else { "|" }.into());
    for (key, is_secret) in [("headers", false), ("sensitive.headers", true)] {
        let list = sink.take(key).unwrap_or_default();
        for item in list.split(&separator).filter(|item| !item.trim().is_empty()) {
            let (name, value) = item.split_once(':').unwrap_or_default();
            headers.add(sink, sink.key(key), name.trim(), value.trim(), is_secret);
        }
    }
    sink.out.set_map("httpHeaders", &headers.0);
    // Each of these counts only under its own auth.type.
    for prefix in [
        "oauth2.",
        "connection.user",
        "connection.password",
        "bearer.token",
        "api.key.",
        "http.headers.authorization",
    ] {
        for (rest, _) in sink.config.take_under(prefix) {
            sink.leave_out(&format!("{prefix}{rest}"));
        }
    }
    tls(sink);
    proxy(sink);
    request(sink);
}

fn url(sink: &mut Sink, method: &str) {
    let key = sink.key("http.api.url");
    let Some(mut url) = sink.config.take(key) else {
        return sink.unresolved(key, "it is missing. Set duraton.url");
    };
    if sink.product == Product::ConfluentV2 {
        url += &sink.take("api1.http.api.path").unwrap_or_default();
        url.extend(sink.take("api1.http.request.parameters").map(|query| format!("?{query}")));
        if sink.take("apis.num").is_some_and(|count| count != "1") {
            let why = "only the first API is translated. Give the others' topics routes of their \
                own, under duraton.routes";
            sink.unresolved("apis.num", why);
        }
        (2..=15).for_each(|api| _ = sink.config.take_under(&format!("api{api}.")));
    }
    if has_placeholder(&url) {
        sink.unresolved(key, &format!("{PER_RECORD}, and correct duraton.url"));
    }
    let path = url.split('?').next().unwrap_or_default();
    let remark = match path.trim_end_matches('/').ends_with("/events") {
        true => {
            "if the sink's bodies are Duraton's events already, unwrap them, or each goes inside \
             another. docs/kafka-connect.md has the three lines"
        }
        false => "requests go to /events below it, unless it ends that way. It must be Duraton's",
    };
    sink.note(key, remark);
    let login = (method == "basic").then(|| {
        let [user, password] = ["connection.user", "connection.password"].map(|key| {
            let value = sink.take(key).unwrap_or_default();
            if has_reference(&value) {
                sink.note(key, "it goes into the URL, so percent-encode any / ? # or % in it");
            }
            let holds = format!("the value of {key}, with any / ? # or % percent-encoded");
            sink.secret_as(key, &holds, &value).0
        });
        Text(format!("{user}:{password}"))
    });
    let text = sink.url(key, &url, login.clone());
    if login.is_some_and(|login| !text.0.contains(&login.0)) {
        sink.unresolved("auth.type", "the URL is a reference. Put USER:PASSWORD@ before its host");
    }
    sink.out.set("url", &text);
}

impl Headers {
    fn add(&mut self, sink: &mut Sink, key: &str, name: &str, value: &str, is_secret: bool) {
        let Ok(lower) = HeaderName::try_from(name).map(|name| name.to_string()) else {
            let why = "an item is not NAME:VALUE, or is a reference. Add it to duraton.httpHeaders";
            return sink.unresolved(key, why);
        };
        if is_in(OWN_HEADERS, &lower) {
            if lower != "content-type" || !value.starts_with("application/json") {
                sink.note(key, &format!("the connector decides on {name} itself"));
            }
            return;
        } else if has_placeholder(value) && !is_secret {
            return sink.unresolved(&format!("{name} in {key}"), PER_RECORD);
        } else if self.0.iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            let why = "it is given twice, and only the first is translated. Join their values";
            return sink.unresolved(&format!("{name} in {key}"), why);
        }
        let token =
            value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if let Some((_, token)) = token.filter(|_| lower == "authorization") {
            let holds = format!("the token in {key}, without Bearer");
            let token = sink.secret_as("DURATON_API_KEY", &holds, token.trim());
            return sink.out.set("apiKey", &token);
        }
        let is_secret = is_secret
            || names_a_secret(name)
            || may_name_a_secret(name)
            || looks_random(value)
            || token.is_some()
            || value.contains(['=', '@']);
        let (variable, holds) = (format!("header.{name}"), format!("the value of {name} in {key}"));
        let text = match value.split_once(' ') {
            Some((scheme @ ("Basic" | "Bearer"), rest)) if rest.starts_with("${") => {
                let holds = format!("{holds}, without {scheme}");
                Text(format!("{scheme} {}", sink.secret_as(&variable, &holds, rest).0))
            }
            _ if is_secret || has_reference(value) => sink.secret_as(&variable, &holds, value),
            _ => Text::literal(value),
        };
        self.0.push((name.to_owned(), text));
    }
}

fn api_key(sink: &mut Sink, headers: &mut Headers) {
    let (name, value) = (sink.take("api.key.name"), sink.take("api.key.value"));
    if sink.choice("api.key.location", &["header", "query"]) == Some("query") {
        return sink.unresolved("api.key.location", "add the key to the query of duraton.url");
    }
    let name = name.as_deref().unwrap_or("X-API-KEY");
    headers.add(sink, "api.key.value", name, &value.unwrap_or_default(), true);
}

fn oauth(sink: &mut Sink) {
    for (ours, key) in [
        ("oauth.tokenUrl", sink.key("oauth2.token.url")),
        ("oauth.clientId", "oauth2.client.id"),
        ("oauth.clientSecret", "oauth2.client.secret"),
        ("oauth.scope", "oauth2.client.scope"),
    ] {
        let text = match (ours, sink.config.take(key)) {
            ("oauth.scope", None) => continue,
            ("oauth.clientSecret", value) | (_, value @ None) => {
                sink.secret(key, &value.unwrap_or_default())
            }
            ("oauth.tokenUrl", Some(url)) => sink.url(key, &url, None),
            (_, Some(value)) => sink.plain(key, &value),
        };
        sink.out.set(ours, &text);
    }
    for (key, usual) in [
        ("oauth2.token.property", "access_token"),
        ("oauth2.grant.type", "client_credentials"),
        ("oauth2.request.grant.type.property", "grant_type"),
        ("oauth2.request.client.id.property", "client_id"),
        ("oauth2.request.client.secret.property", "client_secret"),
        ("oauth2.jwt.enabled", "false"),
        ("oauth2.client.headers", ""),
    ] {
        if sink.take(key).is_some_and(|value| !value.eq_ignore_ascii_case(usual)) {
            let why = "only OAuth2's standard client credentials are spoken here. Use a token \
                server that takes them, or keep a token in duraton.apiKeyFile";
            sink.unresolved(key, why);
        }
    }
}

fn tls(sink: &mut Sink) {
    for prefix in ["https.ssl.", "http.ssl.", "ssl."] {
        stores(sink, prefix, ["tls.caFile", "tls.certFile", "tls.keyFile"]);
    }
    let is_lax = [("http.ssl.trust.all.certs", "true"), ("https.host.verifier.enabled", "false")];
    for (key, lax) in is_lax {
        if sink.take(key).is_some_and(|value| value.eq_ignore_ascii_case(lax)) {
            sink.note(key, "certificates are always checked; duraton.tls.caFile names your own CA");
        }
    }
}

fn stores(sink: &mut Sink, prefix: &str, settings: [&str; 3]) {
    let mut found = sink.config.take_under(&format!("{prefix}truststore"));
    let trusted = found.len();
    found.extend(sink.config.take_under(&format!("{prefix}keystore")));
    sink.config.take(&format!("{prefix}key.password"));
    let (trust, key) = found.split_at(trusted);
    set_store(sink, &format!("{prefix}truststore"), trust, &settings[..1]);
    set_store(sink, &format!("{prefix}keystore"), key, &settings[1..]);
}

/// `entries` are those under `store`. One setting stands for a truststore, and two for a keystore.
pub fn set_store(sink: &mut Sink, store: &str, entries: &[(String, String)], settings: &[&str]) {
    let get = |name: &str| entries.iter().find(|it| it.0 == name && !it.1.is_empty());
    let Some((name, path)) =
        [".location", "file", ".certificates", ".key"].into_iter().find_map(get)
    else {
        return;
    };
    let (key, named) = (format!("{store}{name}"), get(".type").map(|it| it.1.as_str()));
    match settings {
        _ if name == ".location" && store_format(path, named) == "PEM" => {
            let path = sink.plain(&key, path);
            settings.iter().for_each(|setting| sink.out.set(setting, &path));
        }
        [only] => sink.unresolved(&key, &truststore_remedy(&format!("duraton.{only}"))),
        _ => {
            let why = format!(
                "only PEM files are read here. Export the certificate and its key, as with \
                 `openssl pkcs12 -in FILE -nodes`, and name them in duraton.{}",
                settings.join(" and ")
            );
            sink.unresolved(&key, &why);
        }
    }
}

fn proxy(sink: &mut Sink) {
    if sink.take("http.proxy.host").is_some() {
        let why = "requests would not go through the proxy. Set the variable HTTPS_PROXY or \
            HTTP_PROXY to http://USER:PASSWORD@HOST:PORT";
        sink.unresolved("http.proxy.host", why);
    }
    sink.config.take_under("http.proxy.");
}

/// What the sink does to a body after the transforms.
fn request(sink: &mut Sink) {
    if sink.take("request.method").is_some_and(|method| !method.eq_ignore_ascii_case("post")) {
        let why = "events are always sent with POST. Check that duraton.url is Duraton's";
        sink.unresolved("request.method", why);
    }
    let key = "http.headers.content.type";
    if sink.take(key).is_some_and(|it| !it.starts_with("application/json")) {
        sink.note(key, "events are always application/json");
    }
    if sink.take("regex.patterns").is_some() {
        let why = "the sink replaces text in each body, perhaps to mask it, and that is not \
            translated. Do the same to the fields in duraton.transforms, with gsub or del";
        sink.unresolved("regex.patterns", why);
    }
    sink.take("regex.replacements");
    if sink.take("api1.http.request.body").is_some() {
        let why = "the sink sends this template and not the value. Build the same in \
            duraton.transforms";
        sink.unresolved("api1.http.request.body", why);
    }
    for key in ["batch.prefix", "batch.suffix"] {
        if sink
            .take(key)
            .is_some_and(|text| !matches!(text.replace("\\n", "").trim(), "" | "[" | "]"))
        {
            let why = "the sink puts this text around the values, and that is not translated. \
                Build the same in duraton.transforms, or name the event in duraton.eventName";
            sink.unresolved(key, why);
        }
    }
    let has_size = sink.take("batch.max.size").is_some_and(|size| size != "1");
    let is_enabled = sink.is_true("batching.enabled");
    let is_array = sink.is_true("batch.json.as.array");
    if is_enabled || is_array || has_size && sink.product != Product::Aiven {
        sink.out.note("each record is an event of its own: nothing is batched or put in an array");
    }
    if sink.choice("request.body.format", &["json", "string"]) == Some("string") {
        sink.note("request.body.format", "the data is JSON, and not Java's text for the value");
    }
}
