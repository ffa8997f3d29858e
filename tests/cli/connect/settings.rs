//! What a sink's and a worker's settings become.

use serde_json::{Value, json};

use super::{CONFLUENT, Imported, aiven, confluent, import, try_import};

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
fn settings_become_ours() {
    let cases: &[(Imported, &[&str])] = &[
        (confluent(""), &["group: connect-orders", "topics: [orders]", "from: committed"]),
        (
            confluent("topics=\ntopics.regex=shop\\\\..*\nconsumer.override.group.id=null"),
            &[r"topicPattern: 'shop\..*'", "group: 'null'"],
        ),
        (
            confluent(
                "retry.backoff.ms=45000\nhttp.request.timeout.ms=2500\n\
                 retry.on.status.codes=422,500-",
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
                "connector.class=HttpSinkV2\nname=v2\ntopics=a,b\ninput.data.format=AVRO\n\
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
fn settings_that_are_written_out_at_their_defaults_are_not_refused() {
    const CLOUD: &str = "connector.class=HttpSinkV2 name=v2 topics=a input.data.format=JSON \
        http.api.base.url=https://duraton.invalid apis.num=1 api1.upsert.method=NONE \
        api2.max.retries=5 kafka.auth.mode=SERVICE_ACCOUNT schema.context.name=default \
        csfle.enabled=false csfle.onFailure=ERROR sr.service.account.id=sa-1 \
        value.converter.flatten.singleton.unions=false auth.type=API_KEY api.key.value=k";
    let imported = import(&CLOUD.replace(' ', "\n"), None);
    imported.has(&[
        "X-API-KEY: ${env:HEADER_X_API_KEY}",
        "# - add the cluster's bootstrap server as duraton.brokers",
        "# - set the variable KAFKA_API_SECRET to the secret of an API key for the sink's service account",
    ]);
    imported.is_accepted();

    const OWN: &str = "_comment=ours deletes.send.in.order=false value.converter.converter.type=value \
        https.ssl.endpoint.identification.algorithm=https https.ssl.keymanager.algorithm=SunX509 \
        json.decimal.format=NUMERIC consumer.override.value.deserializer=\
        org.apache.kafka.common.serialization.ByteArrayDeserializer";
    confluent(&OWN.replace(' ', "\n")).is_accepted();
    confluent("value.converter.schemas.enable=true\njson.decimal.format=BASE64").is_accepted();
}

#[test]
fn a_large_record_fits_the_budget_of_the_transforms() {
    let imported = confluent(
        "value.converter.schemas.enable=true\ntransforms=a,b\n\
         transforms.a.type=SMT.Flatten$Value\n\
         transforms.b.type=SMT.ReplaceField$Value\ntransforms.b.renames=f0:first",
    );
    let names = || (0..6_000).map(|at| format!("f{at}"));
    let fields = Vec::from_iter(names().map(|name| json!({"field": name, "type": "string"})));
    let payload = Value::from_iter(names().map(|name| (name, "some text")));
    let record = json!({"schema": {"type": "struct", "fields": fields}, "payload": payload});
    assert_eq!(imported.results(&record.to_string())[0]["data"]["first"], "some text");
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
fn each_kind_of_login_to_kafka_is_taken_over() {
    let cases: [(_, _, &[&str]); 7] = [
        (
            "OAUTHBEARER\n\
             consumer.override.sasl.oauthbearer.token.endpoint.url=https://id.invalid/t",
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
             clientId='a' clientSecret='b' scope=kafka",
            &["sasl.oauthbearer.method: oidc", "sasl.oauthbearer.scope: kafka"],
        ),
        (
            "GSSAPI\nconsumer.override.sasl.kerberos.service.name=kafka",
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
             keyTab=\"/c.keytab\" principal=\"c@EXAMPLE.COM\"",
            &["sasl.kerberos.keytab: /c.keytab", "sasl.kerberos.principal: c@EXAMPLE.COM"],
        ),
        (
            "AWS_MSK_IAM\nconsumer.override.sasl.client.callback.handler.class=\
             software.amazon.msk.auth.iam.IAMClientCallbackHandler",
            "software.amazon.msk.auth.iam.IAMLoginModule required",
            &["sasl.mechanism: AWS_MSK_IAM"],
        ),
        (
            "GSSAPI",
            "com.sun.security.auth.module.Krb5LoginModule required useTicketCache=true \
             renewTGT=true useKeyTab=false keyTab=\"/unused.keytab\" serviceName=kafka",
            &["sasl.kerberos.service.name: kafka"],
        ),
        (
            "AWS_MSK_IAM",
            "software.amazon.msk.auth.iam.IAMLoginModule required awsProfileName=\"my team\"",
            &["sasl.oauthbearer.config: '''awsProfileName=my team'''"],
        ),
        (
            "AWS_MSK_IAM",
            "software.amazon.msk.auth.iam.IAMLoginModule required \
             awsRoleArn=\"arn:aws:iam::1:role/r\" awsRoleExternalId=\"x\"",
            &["sasl.oauthbearer.config: '''awsRoleArn=arn:aws:iam::1:role/r'' \
               ''awsRoleExternalId=${env:KAFKA_AWSROLEEXTERNALID}'''"],
        ),
        (
            "OAUTHBEARER\nconsumer.override.sasl.login.callback.handler.class=\
             software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler",
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
             awsProfileName=team",
            &["sasl.mechanism: AWS_MSK_IAM", "sasl.oauthbearer.config: '''awsProfileName=team'''"],
        ),
    ];
    for (mechanism, entry, lines) in cases {
        let imported = confluent(&format!(
            "consumer.override.bootstrap.servers=b-1.kafka.eu-west-1.amazonaws.com.invalid:9098\n\
             consumer.override.security.protocol=SASL_SSL\n\
             consumer.override.sasl.mechanism={mechanism}\n\
             consumer.override.sasl.jaas.config={entry};"
        ));
        imported.has(lines);
        // The connector looks for these, and says that they are missing.
        match ["/c.keytab", "my team", "team"].into_iter().find(|name| entry.contains(name)) {
            Some(name) => {
                assert!(imported.unresolved().is_empty(), "{imported:#?}");
                imported.check(&imported.yaml).refused(&[name]);
            }
            None => imported.is_accepted(),
        }
    }
}

/// The same JSON stands in for what the registry's schema would decode.
#[test]
fn behind_avro_a_missing_field_is_treated_as_in_a_struct() {
    let results = |transform: &str| {
        let mut imported = confluent(&format!(
            "value.converter=io.confluent.connect.avro.AvroConverter\n\
             value.converter.schema.registry.url=https://registry.invalid\n\
             transforms=t\ntransforms.t.type=SMT.{transform}"
        ));
        imported.yaml = imported.yaml.replace("valueFormat: registry", "valueFormat: json");
        let results = imported.results("{\"a\":\"x\"}\n{\"b\":1}");
        Value::from_iter(results.iter().map(|it| it.get("data").unwrap_or(it).clone()))
    };
    assert_eq!(results("MaskField$Value\ntransforms.t.fields=a"), json!([{"a": ""}, {"b": 1}]));
    assert_eq!(results("ExtractField$Value\ntransforms.t.field=a"), json!(["x", "poison"]));
}
