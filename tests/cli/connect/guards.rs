//! What an import must not let through: bad input, secrets, and what it can't translate.

use serde_json::{Value, json};

use super::{CONFLUENT, Imported, SMT, confluent, import, try_import};
use crate::process::{command, run};

#[test]
fn bad_input_is_refused_with_its_cause_and_none_of_its_text() {
    let cases = [
        ("", "is empty"),
        (
            r#"{"name": "a", "password": hunter2}"#,
            "not valid JSON (expected value at line 1 column 27)",
        ),
        (r#"["hunter2"]"#, "is a list"),
        ("// hunter2\n{\"connector.class\": \"HttpSink\"}", "has text before its JSON"),
        ("connector.class=\"HttpSink\"", "is in quotes"),
        (r#"{"config": {"topics": ["hunter2"]}}"#, "a list in topics"),
        ("bootstrap.servers=hunter2", "has no connector.class"),
        ("connector.class=io.confluent.connect.s3.S3SinkConnector", "no HTTP sink"),
    ];
    for (sink, cause) in cases {
        let ran = try_import(sink, None);
        ran.refused(&["standard input", cause]);
        assert!(!ran.stderr.contains("hunter2"), "{ran:#?}");
    }
    try_import(CONFLUENT, Some(CONFLUENT)).refused(&["no bootstrap.servers"]);
    run(&mut command("import connect no-such.json")).refused(&["no-such.json can't be read"]);
    run(&mut command("import connect")).refused(&["<FILE> is missing"]);
}

#[test]
fn no_secret_is_printed() {
    let sink = r#"http.api.url=https://ada:hunter2@duraton.invalid/hunter2Zq81LmX0pR/events?code=hunter2
headers=X-Api-Key:hunter2|Cookie:hunter2|X-Id:hunter2Zq81LmX0pR|X-Via:Bearer hunter2|hunter2
sensitive.headers=X-Team:hunter2
auth.type=OAUTH2
oauth2.token.url=https://id.invalid/token?key=hunter2
oauth2.client.secret=hunter2${env:REST}
oauth2.client.headers=X:hunter2
connection.password=hunter2
http.proxy.host=hunter2
regex.patterns=hunter2
made.up=hunter2
hunter2
hunter2==
eyJhunter2.eyJzdWIi.c2ln|X-Team:pay
errors.tolerance=hunter2
confluent.license=hunter2
https.ssl.keystore.location=/client.jks
https.ssl.keystore.password=hunter2
consumer.override.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="hunter2" password="hunter2";
consumer.override.ssl.key.password=hunter2
consumer.override.ssl.keystore.key=hunter2
consumer.override.made.up=hunter2
producer.override.sasl.jaas.config=hunter2
value.converter=io.confluent.connect.avro.AvroConverter
value.converter.schema.registry.url=https://ada:hunter2?/@registry.invalid
value.converter.basic.auth.user.info=hunter2:${env:PASSWORD}
value.converter.made.up=hunter2
transforms=a,b,c,d
transforms.a.type=com.example.Encrypt
transforms.a.key=hunter2
transforms.b.type=SMT.InsertField$Value
transforms.b.static.field=api_key
transforms.b.static.value=hunter2
transforms.c.type=SMT.InsertHeader
transforms.c.header=X-Key
transforms.c.value.literal=hunter2
transforms.d.type=SMT.InsertField$Value
transforms.d.static.field=routing_key
transforms.d.static.value=hunter2Zq81LmX0pR
"#;
    let logins = [
        r#"PlainLoginModule required username="a" password="hun" hunter2="1";"#,
        r#"PlainLoginModule required password="a"hunter2";"#,
        r#"Krb5LoginModule required useTicketCache=true hunter2="hunter2";"#,
        r#"IAMLoginModule required hunter2="hunter2";"#,
        r#"IAMLoginModule required awsRoleExternalId="hunter2" awsRoleSessionToken="hunter2";"#,
    ];
    let logins = logins.map(|entry| format!("consumer.override.sasl.jaas.config={entry}"));
    for sink in logins.iter().map(String::as_str).chain([sink]) {
        let imported = confluent(sink);
        let printed = format!("{}{}", imported.yaml, imported.stderr);
        assert!(!printed.to_lowercase().contains("hunter2"), "{printed}");
    }
    let imported = confluent(sink);
    let ran = imported.check(&imported.resolved());
    assert_eq!(ran.code, Some(0), "{}\n{ran:#?}", imported.yaml);
}

#[test]
fn connects_references_stay_references_where_ours_mean_the_same() {
    const WORKER: &str = "bootstrap.servers=k.invalid\nconfig.providers=file,props
config.providers.file.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
config.providers.props.class=org.apache.kafka.common.config.provider.FileConfigProvider";
    let cases = [
        ("${file:/s.properties:key}", None, "${file:/s.properties:key}"),
        ("${env:KEY}", None, "${env:KEY}"),
        ("${dir:/run/secrets/:key}", None, "${file:/run/secrets/key}"),
        ("${file:/run/secrets:key}", Some(WORKER), "${file:/run/secrets/key}"),
        ("${props:/s:key}", Some(WORKER), "${file:/s:key}"),
        ("${vault:secret/app:key}", None, "${env:DURATON_API_KEY}"),
        // Ours would read a whole file, and take a default.
        ("${file:/key}", None, "${env:DURATON_API_KEY}"),
        ("${env:KEY:-x}", None, "${env:DURATON_API_KEY}"),
    ];
    for (theirs, worker, ours) in cases {
        let sink = format!("{CONFLUENT}headers=Authorization: Bearer {theirs}");
        import(&sink, worker).has(&[&format!("apiKey: {ours}")]);
    }
    for url in ["${env:BASE}/events", "https://${env:U}:${env:P}@${file:/s:host}/events?${env:Q}"] {
        confluent(&format!("http.api.url={url}")).has(&[&format!("url: {url}")]);
    }
}

#[test]
fn what_could_change_or_expose_data_is_refused_until_it_is_deleted() {
    let transform = |rest: &str| {
        format!("transforms=t\ntransforms.t.type={}", rest.replace(' ', "\ntransforms.t."))
    };
    let cases = [
        (transform("com.example.Redact"), "transforms.t"),
        (transform("SMT.MaskField$Value fields=${env:FIELDS}"), "transforms.t"),
        (transform("SMT.ReplaceField$Value exclud=card"), "transforms.t"),
        (
            transform("SMT.Filter predicate=p\npredicates=p\npredicates.p.type=com.example.P"),
            "transforms.t",
        ),
        (transform("SMT.RegexRouter regex=[a-z&&[^b]] replacement=x"), "transforms.t"),
        (transform("SMT.RegexRouter regex=( replacement=x"), "transforms.t"),
        (transform("SMT.TimestampRouter timestamp.format=YYYY-ww"), "transforms.t"),
        (transform("SMT.TimestampConverter$Value field=at target.type=Date"), "transforms.t"),
        (
            transform("SMT.TimestampConverter$Value target.type=unix format=dd/MM/yy"),
            "transforms.t",
        ),
        (transform("SMT.TimestampConverter$Value target.type=unix format=HH:mmz"), "transforms.t"),
        (transform("SMT.HeaderFrom$Value fields=a headers=a operation=move"), "transforms.t"),
        ("regex.patterns=[0-9]{16}\nregex.replacements=X".into(), "regex.patterns"),
        ("batch.prefix={\"data\":".into(), "batch.prefix"),
        ("value.converter=com.example.JsonConverter".into(), "value.converter"),
        (
            "value.converter=io.confluent.connect.protobuf.ProtobufConverter".into(),
            "value.converter",
        ),
        (
            "consumer.override.interceptor.classes=com.example.I".into(),
            "consumer.override.interceptor.classes",
        ),
        (
            "consumer.override.ssl.truststore.location=/t.jks".into(),
            "consumer.override.ssl.truststore.location",
        ),
        (
            "consumer.override.value.deserializer=com.example.Decrypt".into(),
            "consumer.override.value.deserializer",
        ),
        (
            "consumer.override.sasl.jaas.config=Krb5LoginModule required ticketCache=\"/c\";"
                .into(),
            "consumer.override.sasl.jaas.config",
        ),
        (
            "ssl.truststore.location=/t.jks\nssl.truststore.password=p".into(),
            "ssl.truststore.location",
        ),
        ("value.converter=io.confluent.connect.json.JsonSchemaConverter".into(), "value.converter"),
        ("csfle.enabled=true".into(), "csfle.enabled"),
        (
            "value.converter.schemas.enable=true\njson.decimal.format=NUMERIC".into(),
            "json.decimal.format",
        ),
        ("headers=X-Id:${key}".into(), "X-Id in headers"),
        ("request.method=PUT".into(), "request.method"),
        ("http.proxy.host=proxy.invalid".into(), "http.proxy.host"),
        ("made.up=1".into(), "made.up"),
    ];
    for (more, subject) in cases {
        let imported = confluent(&more);
        assert_eq!(imported.unresolved(), [subject], "{imported:#?}");
        let ran = imported.check(&imported.yaml);
        let said = format!("{}{}", ran.stdout, ran.stderr);
        assert!(
            ran.code == Some(2) && said.contains(&format!("unresolved: {subject}: ")),
            "{ran:#?}"
        );
        let ran = imported.check(&imported.resolved());
        assert_eq!(ran.code, Some(0), "{}\n{ran:#?}", imported.yaml);
    }

    let file = Imported::save(&confluent(&transform("com.example.Redact")).yaml);
    let later = Imported::save(&"unresolved: []");
    let files = format!("-c {} -c {}", file.path().display(), later.path().display());
    for line in ["run", "preview --stdin --transform .value"] {
        run(&mut command(&format!("{line} {files}")))
            .refused(&["com.example.Redact", "delete this item"]);
    }
}

#[test]
fn text_from_the_sink_stays_text() {
    let text =
        "a' \"b\" \\(1) ${HOME} $${x} #\n  url: http://other.invalid\u{85}\u{2028}\u{fffe}\t\\";
    let mut config = Value::from_iter(CONFLUENT.lines().map(|line| line.split_once('=').unwrap()));
    let more = json!({
        "name": text,
        "consumer.override.group.id": "a' #${b}",
        "transforms": format!("route,{text}"),
        "transforms.route.type": format!("{SMT}.RegexRouter"),
        "transforms.route.regex": ".*",
        "transforms.route.replacement": text.replace('\\', r"\\").replace('$', r"\$"),
        format!("transforms.{text}.type"): format!("{SMT}.InsertField$Value"),
        format!("transforms.{text}.topic.field"): "topic",
        format!("transforms.{text}.static.field"): text,
        format!("transforms.{text}.static.value"): text,
        format!("made.up.{text}"): "1",
        format!("reporter.{text}"): "1",
    });
    config.as_object_mut().unwrap().append(&mut more.as_object().unwrap().clone());
    let imported = import(&config.to_string(), None);
    let body = json!({"name": text, "data": {"topic": text, text: text}, "dedupeId": "orders:0:0"});
    assert_eq!(imported.results("{}"), [body]);
    let checked = imported.check(&imported.resolved()).stdout;
    assert!(
        checked.contains("a' #${b}") && checked.contains("https://duraton.invalid"),
        "{checked}"
    );
    assert_eq!(imported.check(&imported.yaml).code, Some(2));
    assert!(imported.stderr.lines().all(|line| line.starts_with("warning: ")), "{imported:#?}");
}
