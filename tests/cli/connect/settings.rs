//! Everything of a sink but its transforms' results: settings, secrets, refusals and bad input.

use regex::Regex;
use serde_json::{Value, json};

use super::{AIVEN, Imported, import, try_import};
use crate::preview::preview;
use crate::process::{Ran, bare, command, run};

const CONFLUENT: &str = "connector.class=io.confluent.connect.http.HttpSinkConnector
name=orders
topics=orders
http.api.url=https://duraton.invalid/events
value.converter=org.apache.kafka.connect.json.JsonConverter
value.converter.schemas.enable=false
";

const SMT: &str = "org.apache.kafka.connect.transforms";

/// Of two lines with one key, the later counts.
fn confluent(more: &str) -> Imported {
    import(&format!("{CONFLUENT}{}", more.replace("SMT", SMT)), None)
}

fn aiven(more: &str) -> Imported {
    let own = format!("connector.class={AIVEN}\nhttp.api.url=\nhttp.url=https://duraton.invalid\n");
    confluent(&(own + more))
}

impl Imported {
    /// `check --offline`, with a value for each variable that stderr asks for.
    fn check(&self, yaml: &str) -> Ran {
        let (file, mut check) = (Self::save(&yaml), bare());
        for found in Regex::new(r"set the variable (\w+)").unwrap().captures_iter(&self.stderr) {
            let is_url = found[1].ends_with("_URL");
            check.env(&found[1], if is_url { "https://other.invalid" } else { "a:b" });
        }
        run(check.args(["check", "--offline", "-c"]).arg(file.path()))
    }

    /// Each of `lines` is in the file, whatever its indent.
    #[track_caller]
    fn has(&self, lines: &[&str]) -> &Self {
        for line in lines {
            assert!(self.yaml.lines().any(|it| it.trim() == *line), "no {line} in\n{}", self.yaml);
        }
        self
    }

    #[track_caller]
    fn is_accepted(&self) {
        let ran = self.check(&self.yaml);
        assert!(self.unresolved().is_empty() && ran.code == Some(0), "{}\n{ran:#?}", self.yaml);
    }

    /// For each record the body, or else the outcome.
    #[track_caller]
    fn results(&self, input: &str) -> Vec<Value> {
        let file = Self::save(&self.resolved());
        let ran = preview(&["--json", "-c", file.path().to_str().unwrap()], input);
        assert_eq!(ran.code, Some(0), "{}\n{ran:#?}", self.yaml);
        let brief = |line: Value| line.get("body").unwrap_or(&line["outcome"]).clone();
        ran.stdout.lines().map(|line| brief(line.parse().unwrap())).collect()
    }
}

#[test]
fn the_manuals_example_gives_the_file_that_it_shows() {
    let page = include_str!("../../../docs/connect-import.md");
    let block = |label| page.split_once(label).unwrap().1.split_once("```").unwrap().0;
    let imported = import(block("```json\n"), Some(block("```properties\n")));
    assert_eq!(imported.yaml, block("```yaml\n"));
    imported.is_accepted();
}

#[test]
fn every_form_of_a_sink_gives_the_same_file() {
    let expected = confluent("tasks.max=2\nbatch.json.as.array=false").yaml;
    let pairs = CONFLUENT.lines().map(|line| line.split_once('=').unwrap());
    let mut flat = Value::from_iter(pairs);
    (flat["tasks.max"], flat["batch.json.as.array"]) = (json!(2), json!(false));
    flat["topics.regex"] = Value::Null;
    let got = json!({"name": "orders", "config": flat, "tasks": [{"task": 0}], "type": "sink"});
    let mut posted = json!({"name": "orders", "config": flat});
    posted["config"].as_object_mut().unwrap().remove("name");
    let windows = format!("\u{feff}{posted:#}").replace('\n', "\r\n");
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let spaced = format!(
        "# A sink\n{}tasks.max : \\\n  2 \nbatch.json.as.array FALSE",
        CONFLUENT.replace('=', " = ")
    );
    for form in
        [flat.to_string().into(), got.to_string().into(), windows.into(), utf16, spaced.into()]
    {
        let ran = try_import(form, None);
        assert_eq!(ran.stdout, expected, "{ran:#?}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause_and_none_of_its_text() {
    let cases = [
        ("", "is empty"),
        (
            r#"{"name": "a", "password": hunter2}"#,
            "not valid JSON (expected value at line 1 column 27)",
        ),
        (r#"["hunter2"]"#, "is a list"),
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
fn settings_become_ours() {
    let cases: &[(Imported, &[&str])] = &[
        (confluent(""), &["group: connect-orders", "topics: [orders]", "from: committed"]),
        (
            confluent("topics=\ntopics.regex=shop\\\\..*\nconsumer.override.group.id=null"),
            &[r"topicPattern: 'shop\..*'", "group: 'null'"],
        ),
        (
            confluent(
                "retry.backoff.ms=45000\nhttp.request.timeout.ms=2500\nretry.on.status.codes=422,500-",
            ),
            &[
                "retry.min: 45s",
                "retry.max: 45s",
                "requestTimeout: 2500ms",
                "retry.statuses: [422]",
            ],
        ),
        (
            confluent(
                "headers=X-Team: pay, ops ;Content-Type:application/json\nheader.separator=;",
            ),
            &["X-Team: 'pay, ops'"],
        ),
        (
            confluent("auth.type=BASIC\nconnection.user=u\nconnection.password=p"),
            &[
                "url: https://${env:CONNECTION_USER}:${env:CONNECTION_PASSWORD}@duraton.invalid/events",
            ],
        ),
        (
            aiven(
                "http.authorization.type=static\nhttp.headers.authorization=Bearer k\nhttp.timeout=5",
            ),
            &["apiKey: ${env:DURATON_API_KEY}", "requestTimeout: 5s"],
        ),
        (
            aiven(
                "http.authorization.type=oauth2\noauth2.access.token.url=https://id.invalid/t\n\
                 oauth2.client.id=app\noauth2.client.secret=s\noauth2.client.scope=a b\n\
                 http.headers.additional=X-A:1,X-B:2",
            ),
            &[
                "oauth.tokenUrl: https://id.invalid/t",
                "oauth.clientId: app",
                "oauth.scope: 'a b'",
                "X-B: 2",
            ],
        ),
        (
            confluent(
                "value.converter=io.confluent.connect.avro.AvroConverter\n\
                 value.converter.schema.registry.url=https://a.invalid,https://b.invalid\n\
                 value.converter.basic.auth.credentials.source=USER_INFO\n\
                 value.converter.basic.auth.user.info=u:p",
            ),
            &[
                "valueFormat: registry",
                "schemaRegistry.url: https://a.invalid",
                "schemaRegistry.login: ${env:REGISTRY_LOGIN}",
                "tombstones: skip",
            ],
        ),
        (
            import(
                "connector.class=HttpSinkV2\nname=v2\ntopics=a,b\ninput.data.format=JSON_SR\n\
                 kafka.endpoint=SASL_SSL://k.invalid:9092\nkafka.api.key=k\nkafka.api.secret=s\n\
                 http.api.base.url=https://duraton.invalid\napis.num=1\napi1.topics=a\n\
                 api1.http.api.path=/events\napi1.http.request.headers=X-A:1|X-B:2\n\
                 api1.max.retries=5\nauth.type=BEARER\nbearer.token=t",
                None,
            ),
            &[
                "brokers: [SASL_SSL://k.invalid:9092]",
                "topics: [a]",
                "url: https://duraton.invalid/events",
                "X-B: 2",
                "apiKey: ${env:DURATON_API_KEY}",
                "sasl.password: ${env:KAFKA_API_SECRET}",
                "schemaRegistry.url: ${env:SCHEMA_REGISTRY_URL}",
            ],
        ),
    ];
    cases.iter().for_each(|(imported, lines)| imported.has(lines).is_accepted());
}

#[test]
fn records_are_discarded_only_where_the_sink_discards_them() {
    const DLQ: &str = "errors.deadletterqueue.topic.name=dlq\n";
    const ALL: &str = "errors.tolerance=all\n";
    let cases = [
        (confluent(""), "halt"),
        (confluent(DLQ), "halt"),
        (confluent(ALL), "halt"),
        (confluent("behavior.on.error=ignore"), "halt"),
        (confluent(&format!("{ALL}behavior.on.error=log\nreporter.error.topic.name=e")), "halt"),
        (confluent(&format!("{ALL}behavior.on.error=log")), "commit-and-log"),
        (confluent(&format!("{ALL}{DLQ}")), "commit-and-produce"),
        (aiven(ALL), "halt"),
        (aiven(&format!("{ALL}errors.log.enable=true")), "commit-and-log"),
    ];
    for (imported, policy) in cases {
        imported.has(&[&format!("onPoison: {policy}")]).is_accepted();
        assert_eq!(imported.yaml.contains("poisonTopic: dlq"), policy == "commit-and-produce");
    }
}

#[test]
fn a_null_after_the_transforms_meets_the_sinks_own_rule() {
    let tombstone =
        r#"{"topic":"orders","partition":0,"offset":0,"tstype":"create","payload":null}"#;
    let input = format!("{tombstone}\nnull\n{{\"a\":null}}\n");
    let with = |transform| {
        format!("transforms=t\ntransforms.t.type=SMT.{transform}$Value\ntransforms.t.field=a")
    };
    let outcomes = |imported: Imported| {
        Vec::from_iter(
            imported.results(&input).iter().map(|it| it.as_str().unwrap_or("sent").to_owned()),
        )
    };
    assert_eq!(outcomes(confluent("")), ["filtered", "filtered", "sent"]);
    assert_eq!(outcomes(confluent(&with("ExtractField"))), ["filtered"; 3]);
    assert_eq!(outcomes(confluent(&with("HoistField"))), ["sent"; 3]);
    assert_eq!(outcomes(confluent("behavior.on.null.values=fail")), ["poison", "poison", "sent"]);
    assert_eq!(outcomes(aiven("")), ["poison", "poison", "sent"]);
}

#[test]
fn the_worker_gives_what_the_sink_leaves_to_it() {
    const WORKER: &str = r#"bootstrap.servers=a.invalid:9092, b.invalid:9092
group.id=connect-cluster
value.converter=org.apache.kafka.connect.json.JsonConverter
sasl.mechanism=GSSAPI
consumer.security.protocol=SASL_SSL
consumer.sasl.mechanism=SCRAM-SHA-512
consumer.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
  username="u" password="p \\" x=y";
consumer.session.timeout.ms=20000
consumer.auto.offset.reset=latest
consumer.max.poll.records=10
"#;
    let sink =
        CONFLUENT.replace("value.converter=", "#") + "consumer.override.session.timeout.ms=9000";
    assert_eq!(import(&sink, None).unresolved(), ["value.converter"]);
    let imported = import(&sink, Some(WORKER));
    imported.is_accepted();
    imported.has(&[
        "brokers: [a.invalid:9092, b.invalid:9092]",
        "group: connect-orders",
        "sasl.mechanism: SCRAM-SHA-512",
        "sasl.password: ${env:KAFKA_SASL_PASSWORD}",
        "session.timeout.ms: 9000",
        // Without a converter of its own, the sink's schemas.enable=false does not count.
        "- '.value | connect_read'",
    ]);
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
errors.tolerance=hunter2
confluent.license=hunter2
https.ssl.keystore.location=/client.jks
https.ssl.keystore.password=hunter2
consumer.override.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="hunter2" password="hunter2" hunter2=1;
consumer.override.ssl.key.password=hunter2
consumer.override.ssl.keystore.key=hunter2
consumer.override.made.up=hunter2
producer.override.sasl.jaas.config=hunter2
value.converter=io.confluent.connect.avro.AvroConverter
value.converter.schema.registry.url=https://ada:hunter2?/@registry.invalid
value.converter.basic.auth.user.info=hunter2:${env:PASSWORD}
value.converter.made.up=hunter2
transforms=a,b,c
transforms.a.type=com.example.Encrypt
transforms.a.key=hunter2
transforms.b.type=SMT.InsertField$Value
transforms.b.static.field=api_key
transforms.b.static.value=hunter2
transforms.c.type=SMT.InsertHeader
transforms.c.header=X-Key
transforms.c.value.literal=hunter2
"#;
    let imported = confluent(sink);
    let printed = format!("{}{}", imported.yaml, imported.stderr);
    assert!(!printed.to_lowercase().contains("hunter2"), "{printed}");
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
