//! Every setting, defined once. The parser, the environment, the config file, the help, the
//! completions and the manual all read this table, in this order.

use super::setting::{Kind, Secrecy, Setting, Subject};

/// `NAME: BASE { .. }` is `BASE` with those fields changed, under the `[Subject]` above it.
macro_rules! settings {
    ($([$subject:ident] $($name:ident: $base:ident { $($field:ident: $value:expr,)* })*)*) => {
        $($(pub static $name: Setting =
            Setting { subject: Subject::$subject, $($field: $value,)* ..$base };)*)*
        pub static ALL: &[&Setting] = &[$($(&$name,)*)*];
    };
}

const TEXT: Setting = Setting {
    flag: "",
    short: None,
    key: None,
    shared_variable: None,
    kind: Kind::Text,
    value_name: "",
    joiner: None,
    choices: &[],
    default: None,
    default_beside: None,
    subject: Subject::Kafka,
    secrecy: Secrecy::Public,
    common: false,
    summary: "",
    details: "",
};
const SWITCH: Setting = Setting { kind: Kind::Switch, ..TEXT };
const COUNT: Setting = Setting { kind: Kind::Count, ..TEXT };
const NUMBER: Setting = Setting { kind: Kind::Number, ..TEXT };
const LIST: Setting = Setting { kind: Kind::List, ..TEXT };
const REPEATED: Setting = Setting { kind: Kind::Repeated, ..TEXT };
const PROPERTIES: Setting = Setting { kind: Kind::Properties, ..TEXT };
const FILE: Setting = Setting { kind: Kind::Path, value_name: "FILE", ..TEXT };
const DURATION: Setting = Setting { value_name: "DURATION", ..NUMBER };
const TEMPLATE: Setting = Setting { value_name: "TEMPLATE", ..TEXT };
const HTTP_URL: Setting = Setting { value_name: "URL", secrecy: Secrecy::Address, ..TEXT };
const SECRET: Setting = Setting {
    secrecy: Secrecy::NoFlag,
    details: "It has no flag, because other users can read a command line.",
    ..TEXT
};

settings! {
    [File]
    CONFIG: FILE {
        kind: Kind::Paths,
        flag: "config",
        short: Some('c'),
        common: true,
        summary: "Read settings from a YAML file",
        details: "Flags and variables beat the file, whose keys duraton-kafka(5) lists. Repeat the \
            flag, and a later file beats an earlier one key by key. SIGHUP has the files read \
            again. Any value, there or here, may refer to a secret as ${env:NAME} or ${file:PATH}.",
    }

    [Kafka]
    BROKERS: LIST {
        flag: "brokers",
        short: Some('b'),
        key: Some("brokers"),
        value_name: "HOSTS",
        default: Some("localhost:9092"),
        secrecy: Secrecy::Address,
        common: true,
        summary: "Kafka brokers",
        details: "Each is HOST or HOST:PORT. One that answers is enough to find the rest of the \
            cluster.",
    }
    GROUP: TEXT {
        flag: "group",
        short: Some('G'),
        key: Some("group"),
        value_name: "NAME",
        common: true,
        summary: "Consumer group to join",
        details: "The group holds the committed offsets, and processes that name the same one \
            share its partitions. Required, except with --assign, which refuses it.",
    }
    TOPICS: LIST {
        flag: "topics",
        short: Some('t'),
        key: Some("topics"),
        value_name: "TOPICS",
        common: true,
        summary: "Topics to read, separated by commas",
        details: "A topic that does not exist is waited for, and never created.",
    }
    TOPIC_PATTERN: TEXT {
        flag: "topic-pattern",
        key: Some("topicPattern"),
        value_name: "REGEX",
        common: true,
        summary: "Read every topic whose whole name matches",
        details: "The syntax is that of the Rust regex crate. A name that starts with two \
            underscores never matches. May be combined with --topics.",
    }
    EXCLUDE_TOPICS: LIST {
        flag: "exclude-topics",
        key: Some("excludeTopics"),
        value_name: "TOPICS",
        summary: "Topics that the pattern leaves out",
        details: "These are names, not patterns. List the poison topic here if the pattern would \
            take it.",
    }
    TOPIC_REFRESH: DURATION {
        flag: "topic-refresh",
        key: Some("topicRefresh"),
        default: Some("30s"),
        summary: "How often to look for new topics and partitions",
        details: "One that appears later is read from its beginning, whatever --from says.",
    }
    ASSIGN: REPEATED {
        flag: "assign",
        key: Some("assign"),
        joiner: Some(":"),
        value_name: "TOPIC[:P,...]",
        common: true,
        summary: "Read partitions with no group and no commits",
        details: "A topic alone means all of its partitions. Repeat the flag for more topics, up \
            to 4000 partitions in all. Every start begins again at --from. Excludes \
            --group, --topics and --topic-pattern.",
    }
    FROM: NUMBER {
        flag: "from",
        key: Some("from"),
        value_name: "START",
        default: Some("earliest"),
        common: true,
        summary: "Where to start reading",
        details: "It applies when the group has no commit: earliest, latest, an RFC 3339 time \
            such as 2026-01-31T09:00:00Z, or a span before now such as 2h. With --assign it may also be an offset. With committed, \
            a group that has no commit on a listed topic, or under --topic-pattern none at all, \
            ends the start with status 1.",
    }
    CONTROL_TOPIC: TEXT {
        flag: "control-topic",
        key: Some("controlTopic"),
        value_name: "TOPIC",
        summary: "Where the group's pauses and skips are kept",
        details: "By default __duraton-kafka-control-GROUP, which the first order makes. Every \
            member and every command must name the same one. Groups may share one.",
    }
    EXIT_AT_END: SWITCH {
        flag: "exit-at-end",
        short: Some('e'),
        key: Some("exitAtEnd"),
        common: true,
        summary: "Stop when the records now there are settled",
        details: "The end of a partition is its last stable offset at the time it was assigned. \
            The process commits, then exits with status 0.",
    }
    PROPERTIES_FILE: REPEATED {
        flag: "properties-file",
        short: Some('F'),
        key: Some("propertiesFiles"),
        value_name: "FILE",
        summary: "Read Kafka properties from a kcat or Java client file",
        details: "Java's names are translated, sasl.jaas.config and PEM or PKCS12 keystores among \
            them. The file's bootstrap.servers and group.id stand in for --brokers and --group. \
            Every other source of settings beats it, and a later file beats an earlier one. \
            Its passwords are read again when it changes.",
    }
    PROPERTY: PROPERTIES {
        flag: "property",
        short: Some('X'),
        shared_variable: Some("DURATON_KAFKA_X_"),
        value_name: "KEY=VALUE",
        secrecy: Secrecy::Hidden,
        common: true,
        summary: "Set a librdkafka property",
        details: "Repeat the flag for more. A key that starts with consumer. or producer. goes \
            to that client alone; the producer writes only to the poison topic. Properties \
            that would break a delivery promise are refused. Give passwords in a variable, \
            such as DURATON_KAFKA_X_SASL_PASSWORD, to keep them out of ps.",
    }
    AWS_REGION: TEXT {
        flag: "aws-region",
        key: Some("aws.region"),
        value_name: "REGION",
        summary: "The region of an Amazon MSK cluster",
        details: "For sasl.mechanism=AWS_MSK_IAM. By default it comes from the broker's name, or \
            else from AWS_REGION, AWS_DEFAULT_REGION or the AWS profile.",
    }

    [Duraton]
    URL: HTTP_URL {
        flag: "url",
        key: Some("url"),
        shared_variable: Some("DURATON_URL"),
        default: Some("http://localhost:6770"),
        common: true,
        summary: "Duraton's URL",
        details: "An http or https base URL, to which /events is appended unless it already ends \
            that way. A login in it is sent as Basic authentication when there is no API \
            key. The login and the query are never logged.",
    }
    API_KEY: SECRET {
        flag: "api-key",
        key: Some("apiKey"),
        shared_variable: Some("DURATON_API_KEY"),
        value_name: "KEY",
        summary: "The API key, sent as a bearer token",
    }
    API_KEY_FILE: FILE {
        flag: "api-key-file",
        key: Some("apiKeyFile"),
        common: true,
        summary: "Read the API key here, not in DURATON_API_KEY",
        details: "White space around the key is dropped. The file is read again when it changes, \
            so a new key needs no restart. Where the key itself is set too, the stronger source \
            wins.",
    }
    CA_FILE: FILE {
        flag: "ca-file",
        key: Some("tls.caFile"),
        summary: "Trust these authorities too for https",
        details: "PEM certificates, added to the system's roots, for Duraton and its token \
            server. The file is read again when it changes.",
    }
    CERT_FILE: FILE {
        flag: "cert-file",
        key: Some("tls.certFile"),
        summary: "The client certificate for https",
        details: "PEM, with any intermediates after it. It needs --key-file. When the two files \
            change to a new pair, connections are replaced.",
    }
    KEY_FILE: FILE {
        flag: "key-file",
        key: Some("tls.keyFile"),
        summary: "The client certificate's key",
        details: "PEM, without a passphrase. It may be the certificate's file.",
    }
    HTTP_HEADER: REPEATED {
        flag: "http-header",
        key: Some("httpHeaders"),
        joiner: Some(": "),
        secrecy: Secrecy::Hidden,
        value_name: "'NAME: VALUE'",
        summary: "Send this header with every request",
        details: "Values are never logged. Other users can read a command line, so give a secret \
            one as ${file:PATH}, which is also read again when it changes. Headers that \
            frame the request, such as Content-Length, are refused.",
    }
    OAUTH_TOKEN_URL: HTTP_URL {
        flag: "oauth-token-url",
        key: Some("oauth.tokenUrl"),
        summary: "Get bearer tokens from this OAuth2 endpoint",
        details: "Client credentials, in place of an API key. A token is renewed before it \
            expires, and after a 401 or 403. While there is none, records wait.",
    }
    OAUTH_CLIENT_ID: TEXT {
        flag: "oauth-client-id",
        key: Some("oauth.clientId"),
        value_name: "ID",
        summary: "The OAuth2 client id",
        details: "It is sent with the secret as Basic authentication, or in the body if the \
            server refuses that.",
    }
    OAUTH_CLIENT_SECRET: SECRET {
        flag: "oauth-client-secret",
        key: Some("oauth.clientSecret"),
        value_name: "SECRET",
        summary: "The OAuth2 client secret",
    }
    OAUTH_CLIENT_SECRET_FILE: FILE {
        flag: "oauth-client-secret-file",
        key: Some("oauth.clientSecretFile"),
        summary: "Read the OAuth2 client secret here",
        details: "The file is read again for each token, so a new secret needs no restart.",
    }
    OAUTH_SCOPE: TEXT {
        flag: "oauth-scope",
        key: Some("oauth.scope"),
        value_name: "SCOPE",
        summary: "The scope to ask tokens for",
        details: "Put spaces between several.",
    }
    OAUTH_AUDIENCE: TEXT {
        flag: "oauth-audience",
        key: Some("oauth.audience"),
        value_name: "AUDIENCE",
        summary: "The audience to ask tokens for",
        details: "Some token servers, such as Auth0, need it to know which API is meant.",
    }
    OAUTH_PARAM: REPEATED {
        flag: "oauth-param",
        key: Some("oauth.params"),
        joiner: Some("="),
        secrecy: Secrecy::Hidden,
        value_name: "NAME=VALUE",
        summary: "Add this parameter to each token request",
        details: "For a token server that wants more, such as resource. A name may repeat. Values \
            are never logged.",
    }
    REQUEST_TIMEOUT: DURATION {
        flag: "request-timeout",
        key: Some("requestTimeout"),
        default: Some("30s"),
        summary: "How long one request may take",
        details: "A request that runs out of time is retried.",
    }

    [Events]
    FILTER: REPEATED {
        flag: "filter",
        key: Some("filters"),
        value_name: "JQ",
        summary: "Send only the records for which this jq expression is true",
        details: "It sees topic, partition, offset, timestamp, key, headers and value, as in \
            '.value.total > 100'. Repeat the flag, and every filter must be true. A dropped \
            record is committed.",
    }
    SPLIT: TEXT {
        flag: "split",
        key: Some("split"),
        value_name: "JQ",
        summary: "Make one event of each output of this jq expression",
        details: "It runs after the filters, as in '.value.lines[]'. Each output is the value of \
            one part, for which the transforms and templates run, with $index counting from 0. A \
            part's default id ends in #INDEX. No output drops the record, and over 10000 make it \
            poison.",
    }
    TRANSFORM: REPEATED {
        flag: "transform",
        key: Some("transforms"),
        value_name: "JQ",
        summary: "Replace the value with the result of this jq expression",
        details: "It sees what a filter sees, as in '.value | del(.card)'. Repeat the flag, and \
            each gets the last one's result as the value. No output drops the record, and more \
            than one makes it poison.",
    }
    HASH_KEY: REPEATED {
        flag: "hash-key",
        key: Some("hashKeys"),
        value_name: "NAME=FILE",
        joiner: Some("="),
        secrecy: Secrecy::Hidden,
        summary: "A secret for hmac_sha256(NAME) in expressions",
        details: "The key is the file's text, without the white space around it. It is read only \
            at the start and at a reload, since another key gives other hashes. Repeat the flag for more.",
    }
    APP: TEXT {
        flag: "app",
        key: Some("app"),
        shared_variable: Some("DURATON_APP"),
        value_name: "NAME",
        summary: "The app that events come from",
        details: "Left out of the request when unset.",
    }
    EVENT_NAME: TEMPLATE {
        flag: "event-name",
        key: Some("eventName"),
        summary: "The name of each event",
        details: "A template is text with jq in placeholders, as in 'order.\\(.value.status)'. When \
            unset, an event is named after its record's topic. A record is poison if a null goes \
            into it.",
    }
    DEDUPE_ID: TEMPLATE {
        flag: "dedupe-id",
        key: Some("dedupeId"),
        summary: "The id by which Duraton drops repeats",
        details: "When unset, it is TOPIC:PARTITION:OFFSET. It needs a placeholder, and must differ \
            between any two records that should both count. A null in a placeholder is poison.",
    }
    DEDUPE_PREFIX: TEXT {
        flag: "dedupe-prefix",
        key: Some("dedupePrefix"),
        value_name: "TEXT",
        summary: "Text to put directly before every dedupe id",
        details: "The default id is TOPIC:PARTITION:OFFSET, so a second cluster or a re-created \
            topic repeats ids, and Duraton would drop its records as duplicates. Give each a \
            prefix of its own.",
    }
    SESSION: TEMPLATE {
        flag: "session",
        key: Some("session"),
        summary: "The session that an event belongs to",
        details: "Left out of the request when unset, or when a placeholder is null.",
    }
    TARGET_APP: TEMPLATE {
        flag: "target-app",
        key: Some("targetApp"),
        summary: "The app that an event is meant for",
        details: "Left out of the request when unset, or when a placeholder is null.",
    }
    RUNNER: TEMPLATE {
        flag: "runner",
        key: Some("runner"),
        summary: "The runner that an event is pinned to",
        details: "Left out of the request when unset, or when a placeholder is null.",
    }
    TAG: REPEATED {
        flag: "tag",
        key: Some("tags"),
        value_name: "NAME=TEMPLATE",
        joiner: Some("="),
        summary: "A tag for each event",
        details: "Repeat the flag for more. A tag with a null in a placeholder is left out.",
    }
    TRACE_CONTEXT: TEXT {
        flag: "trace-context",
        key: Some("traceContext"),
        value_name: "on|off",
        choices: &["on", "off"],
        default: Some("on"),
        summary: "Pass a record's W3C trace context on to Duraton",
        details: "A valid traceparent header goes on the request as it is, with its tracestate, so \
            that the producer's trace goes on into the workflow.",
    }
    FORWARD_HEADER: REPEATED {
        flag: "forward-header",
        key: Some("forwardHeaders"),
        joiner: Some("="),
        value_name: "NAME[=HTTP-NAME]",
        summary: "Send this header of a record as a request header",
        details: "Repeat the flag for more. Where a record repeats the name, the last value counts. \
            One that is not printable ASCII, or would pass 4096 bytes in all, is left out and \
            counted. Names that carry a login or frame the request are refused.",
    }
    VALUE_FORMAT: TEXT {
        flag: "value-format",
        key: Some("valueFormat"),
        value_name: "FORMAT",
        choices: &["json", "text", "base64", "registry", "auto"],
        default: Some("json"),
        summary: "How a record's value becomes the event's data",
        details: "With json the value goes in unchanged, with text as a string, and with base64 \
            as a string that encodes its bytes. With registry it is Avro, Protobuf or JSON, \
            decoded by its schema from --schema-registry. With auto it is registry where a record \
            names a schema, and json where it does not. A value that does not fit its format is \
            poison.",
    }
    KEY_FORMAT: TEXT {
        flag: "key-format",
        key: Some("keyFormat"),
        value_name: "FORMAT",
        choices: &["text", "json", "base64", "registry", "auto"],
        default: Some("text"),
        summary: "How an expression sees a record's key",
        details: "With text, a key that is not UTF-8 is base64; .rawKey is always base64. With \
            auto it is registry where a record names a key's schema, and text where it does not. \
            A key that does not fit its format is poison, but only if an expression can read it.",
    }
    TOMBSTONES: TEXT {
        flag: "tombstones",
        key: Some("tombstones"),
        value_name: "ACTION",
        choices: &["deliver", "skip"],
        default: Some("deliver"),
        summary: "What to do with a record that has no value",
        details: "With deliver it becomes an event with no data; with skip it is filtered out: \
            committed and not sent. Under --value-format json, registry or auto an empty value \
            counts too, unless a header names its schema.",
    }
    MAX_RECORD_BYTES: NUMBER {
        flag: "max-record-bytes",
        key: Some("maxRecordBytes"),
        value_name: "SIZE",
        default: Some("16MiB"),
        summary: "The largest value to send",
        details: "A larger one is poison. Give bytes, or a whole number of KiB, MiB, GiB, kB, MB \
            or GB, up to 1GiB.",
    }

    [Registry]
    REGISTRY_URL: HTTP_URL {
        flag: "schema-registry",
        key: Some("schemaRegistry.url"),
        summary: "The schema registry's URL",
        details: "The base of an API like Confluent's, for values and keys whose format is \
            registry or auto. A login in it is sent as Basic authentication, and is never logged. \
            While the registry fails, records with a schema that has not been fetched wait.",
    }
    REGISTRY_LOGIN: SECRET {
        flag: "schema-registry-login",
        key: Some("schemaRegistry.login"),
        value_name: "USER:PASSWORD",
        summary: "The registry's login, as USER:PASSWORD",
        details: "It is sent as Basic authentication. It has no flag, because other users can \
            read a command line.",
    }
    REGISTRY_LOGIN_FILE: FILE {
        flag: "schema-registry-login-file",
        key: Some("schemaRegistry.loginFile"),
        summary: "Read the registry's USER:PASSWORD here",
        details: "The file is read again for each request, so a new login needs no restart.",
    }
    REGISTRY_TOKEN: SECRET {
        flag: "schema-registry-token",
        key: Some("schemaRegistry.token"),
        value_name: "TOKEN",
        summary: "A bearer token for the registry",
    }
    REGISTRY_TOKEN_FILE: FILE {
        flag: "schema-registry-token-file",
        key: Some("schemaRegistry.tokenFile"),
        summary: "Read the registry's bearer token here",
        details: "The file is read again for each request, so a new token needs no restart.",
    }
    REGISTRY_HEADER: REPEATED {
        flag: "schema-registry-header",
        key: Some("schemaRegistry.headers"),
        joiner: Some(": "),
        secrecy: Secrecy::Hidden,
        value_name: "'NAME: VALUE'",
        summary: "Send this header to the registry",
        details: "Confluent Cloud's identity pools need target-sr-cluster and \
            Confluent-Identity-Pool-Id. Values are treated as those of --http-header are.",
    }
    REGISTRY_OAUTH_TOKEN_URL: HTTP_URL {
        flag: "schema-registry-oauth-token-url",
        key: Some("schemaRegistry.oauth.tokenUrl"),
        summary: "Get the registry's tokens from this endpoint",
        details: "OAuth2 client credentials, in place of a login or a token. The registry's TLS \
            files and timeout apply to the token server too.",
    }
    REGISTRY_OAUTH_CLIENT_ID: TEXT {
        flag: "schema-registry-oauth-client-id",
        key: Some("schemaRegistry.oauth.clientId"),
        value_name: "ID",
        summary: "The OAuth2 client id for the registry",
        details: "It is sent as that of --oauth-client-id is.",
    }
    REGISTRY_OAUTH_CLIENT_SECRET: SECRET {
        flag: "schema-registry-oauth-client-secret",
        key: Some("schemaRegistry.oauth.clientSecret"),
        value_name: "SECRET",
        summary: "The OAuth2 client secret for the registry",
    }
    REGISTRY_OAUTH_CLIENT_SECRET_FILE: FILE {
        flag: "schema-registry-oauth-client-secret-file",
        key: Some("schemaRegistry.oauth.clientSecretFile"),
        summary: "Read the registry's client secret here",
        details: "The file is read again for each token, so a new secret needs no restart.",
    }
    REGISTRY_OAUTH_SCOPE: TEXT {
        flag: "schema-registry-oauth-scope",
        key: Some("schemaRegistry.oauth.scope"),
        value_name: "SCOPE",
        summary: "The scope of the registry's tokens",
        details: "Put spaces between several.",
    }
    REGISTRY_OAUTH_AUDIENCE: TEXT {
        flag: "schema-registry-oauth-audience",
        key: Some("schemaRegistry.oauth.audience"),
        value_name: "AUDIENCE",
        summary: "The audience of the registry's tokens",
        details: "Some token servers need it to know which API is meant.",
    }
    REGISTRY_OAUTH_PARAM: REPEATED {
        flag: "schema-registry-oauth-param",
        key: Some("schemaRegistry.oauth.params"),
        joiner: Some("="),
        secrecy: Secrecy::Hidden,
        value_name: "NAME=VALUE",
        summary: "Add this to the registry's token requests",
        details: "A name may repeat. Values are never logged.",
    }
    REGISTRY_CA_FILE: FILE {
        flag: "schema-registry-ca-file",
        key: Some("schemaRegistry.caFile"),
        summary: "Trust these authorities too for the registry",
        details: "PEM certificates, added to the system's roots. The file is read again when it \
            changes.",
    }
    REGISTRY_CERT_FILE: FILE {
        flag: "schema-registry-cert-file",
        key: Some("schemaRegistry.certFile"),
        summary: "The client certificate for the registry",
        details: "PEM, with any intermediates after it. It needs --schema-registry-key-file.",
    }
    REGISTRY_KEY_FILE: FILE {
        flag: "schema-registry-key-file",
        key: Some("schemaRegistry.keyFile"),
        summary: "The key of the certificate for the registry",
        details: "PEM, without a passphrase. It may be the certificate's file.",
    }
    REGISTRY_TIMEOUT: DURATION {
        flag: "schema-registry-timeout",
        key: Some("schemaRegistry.timeout"),
        default: Some("10s"),
        summary: "How long one request to the registry may take",
        details: "A request that runs out of time is retried.",
    }

    [Poison]
    ON_POISON: TEXT {
        flag: "on-poison",
        key: Some("onPoison"),
        value_name: "POLICY",
        choices: &["commit-and-log", "commit-and-produce", "halt"],
        default: Some("commit-and-log"),
        default_beside: Some(("commit-and-produce", &POISON_TOPIC)),
        common: true,
        summary: "The poison policy",
        details: "With commit-and-log a poison record is logged and discarded. With \
            commit-and-produce it is first copied to --poison-topic. With halt it stays \
            uncommitted and the process exits with status 3.",
    }
    POISON_TOPIC: TEXT {
        flag: "poison-topic",
        key: Some("poisonTopic"),
        value_name: "TOPIC",
        common: true,
        summary: "The dead-letter topic for poison records",
        details: "Setting it makes commit-and-produce the default policy. It must not be a topic \
            that this connector reads. While it cannot be written to, or its cleanup.policy is \
            seen to include compact, a partition with a record to copy stalls.",
    }
    POISON_EXACTLY_ONCE: SWITCH {
        flag: "poison-exactly-once",
        key: Some("poison.exactlyOnce"),
        summary: "Write each poison copy and its commit in one transaction",
        details: "A crash then leaves no second copy for a reader with \
            isolation.level=read_committed. It needs commit-and-produce, a group, and Write on the \
            transactional ids that start with duraton-kafka:GROUP:. Delivery to Duraton stays at \
            least once, with dedupe ids.",
    }
    POISON_STATUSES: LIST {
        flag: "poison-statuses",
        key: Some("poison.statuses"),
        value_name: "CODES",
        summary: "4xx codes to treat as poison instead of retrying",
        details: "With 401, 403 or 404 here, a wrong key or URL makes poison of every record.",
    }
    HOLD_AFTER: NUMBER {
        flag: "hold-after",
        key: Some("poison.holdAfter"),
        value_name: "N|never",
        default: Some("10"),
        summary: "Refusals in a row after which commit-and-log holds the commit",
        details: "So many refusals of one topic are taken for an outage. Each partition's commit \
            stays at its first refused record, and the partition stalls. It tries that record \
            again on the backoff, and then the ones after it. Once Duraton accepts any, the held \
            records get a second try, and only those refused again are logged and discarded. A \
            shorter run is discarded with no second try, and with never every run is.",
    }
    MAX_CONSECUTIVE_POISON: NUMBER {
        flag: "max-consecutive-poison",
        key: Some("poison.maxConsecutive"),
        value_name: "N",
        summary: "Halt at a partition's Nth refusal in a row",
        details: "A brake for a bad deploy that refuses everything. An accepted record starts the \
            count again, and so does a rebalance that moves the partition. The process exits with \
            status 3, with the commits at the run's first records. Under commit-and-produce the \
            records already copied stay committed.",
    }

    [Retries]
    RETRY_MIN: DURATION {
        flag: "retry-min",
        key: Some("retry.min"),
        default: Some("500ms"),
        summary: "The shortest wait after a failure",
        details: "Each wait is drawn between this and a window that starts here and doubles with \
            each failure. It paces requests, fetches, poison writes and reconnects alike.",
    }
    RETRY_MAX: DURATION {
        flag: "retry-max",
        key: Some("retry.max"),
        default: Some("30s"),
        summary: "The longest wait after a failure",
        details: "It caps Retry-After too. The number of attempts has no limit.",
    }
    RETRY_STATUSES: LIST {
        flag: "retry-statuses",
        key: Some("retry.statuses"),
        value_name: "CODES",
        summary: "4xx codes to retry instead of treating as poison",
        details: "These are added to 401 to 408, 410, 411, 414, 415, 417, 421, 425, 426, 429, 431 \
            and 499, and to any 4xx with a Retry-After header. Every 3xx and 5xx is always \
            retried.",
    }
    STALL_WARNING: DURATION {
        flag: "stall-warning",
        key: Some("stallWarning"),
        default: Some("30s"),
        summary: "Warn when a record is unsettled for this long",
        details: "The warning has the word stalled, and comes again once a minute.",
    }

    [Commits]
    COMMIT_INTERVAL: DURATION {
        flag: "commit-interval",
        key: Some("commit.interval"),
        default: Some("100ms"),
        summary: "The time between commits while records flow",
        details: "After a quiet spell the first commit goes at once.",
    }
    COMMIT_RECORDS: NUMBER {
        flag: "commit-records",
        key: Some("commit.records"),
        value_name: "COUNT",
        default: Some("1000"),
        summary: "The most records that a partition runs ahead of its commit",
        details: "This bounds the repeats after a crash. With 1, the broker confirms each commit \
            before the next record is sent.",
    }
    SHUTDOWN_TIMEOUT: DURATION {
        flag: "shutdown-timeout",
        key: Some("shutdownTimeout"),
        default: Some("5s"),
        summary: "How long a stop or a rebalance waits for a request in flight",
        details: "After that the request is abandoned and its record stays uncommitted. A \
            stopping process is gone within this time plus a second.",
    }

    [Speed]
    CONCURRENCY: NUMBER {
        flag: "concurrency",
        key: Some("concurrency"),
        value_name: "COUNT",
        default: Some("1"),
        summary: "The most requests in flight for one partition",
        details: "From 1 to 1024. At 1 the whole partition is delivered in order; above that, \
            --ordering says what is. A partition sends fewer while the endpoint answers 429 or \
            503, or times out.",
    }
    ORDERING: TEXT {
        flag: "ordering",
        key: Some("ordering"),
        value_name: "SCOPE",
        choices: &["key", "none"],
        default: Some("key"),
        summary: "What stays in order when --concurrency is above 1",
        details: "With key, the records of a partition that share a key go one at a time, and \
            those without a key go in any order. With none, all go in any order.",
    }
    MAX_IN_FLIGHT: NUMBER {
        flag: "max-in-flight",
        key: Some("maxInFlight"),
        value_name: "COUNT",
        default: Some("512"),
        summary: "The most requests in flight beyond each partition's first",
        details: "The partitions of a route share this number evenly. Each can always have \
            one request in flight besides.",
    }
    BUFFER_MEMORY: NUMBER {
        flag: "buffer-memory",
        key: Some("bufferMemory"),
        value_name: "SIZE",
        default: Some("32MiB"),
        summary: "Memory for the records of all partitions together",
        details: "It counts fetched and unsettled records, decompressed. A stalled partition gives \
            its part back, and fetches again when it retries. A larger record still passes, alone.",
    }
    RATE_LIMIT: NUMBER {
        flag: "rate-limit",
        key: Some("rateLimit"),
        value_name: "RATE",
        summary: "The most requests a second",
        details: "It holds for the whole process, or where there are routes, for each of them. \
            Requests are evenly spaced, retries count, and the partitions take turns. The \
            rate may be a fraction, such as 0.5. Unset, there is no limit.",
    }

    [Admin]
    LISTEN: TEXT {
        flag: "listen",
        key: Some("listen"),
        value_name: "ADDRESS",
        summary: "Serve metrics, health, status, pause and reload here",
        details: "Write HOST:PORT, or PORT for 127.0.0.1, or :PORT for every IPv4 interface. Port \
            0 takes a free one, which is logged. Off loopback, status, pause, resume and reload \
            need the token. The commands of those names find the connector by this setting.",
    }
    ADMIN_TOKEN: SECRET {
        flag: "admin-token",
        key: Some("admin.token"),
        value_name: "TOKEN",
        summary: "The bearer token for status, pause, resume and reload",
    }
    ADMIN_TOKEN_FILE: FILE {
        flag: "admin-token-file",
        key: Some("admin.tokenFile"),
        summary: "Read the listener's bearer token here",
        details: "Once there is a token, it is needed on loopback too. The file is read again for \
            each request, so a new token needs no restart.",
    }
    ADMIN_CERT_FILE: FILE {
        flag: "admin-cert-file",
        key: Some("admin.certFile"),
        summary: "Serve HTTPS with this certificate",
        details: "PEM, with any intermediates after it. It needs --admin-key-file, and is read \
            again when it changes. The commands that call the listener trust what is in this \
            file and nothing else, and need no key.",
    }
    ADMIN_KEY_FILE: FILE {
        flag: "admin-key-file",
        key: Some("admin.keyFile"),
        summary: "The key of the listener's certificate",
        details: "PEM, without a passphrase. It may be the certificate's file.",
    }

    [Logs]
    LOG_FORMAT: TEXT {
        flag: "log-format",
        key: Some("log.format"),
        value_name: "FORMAT",
        choices: &["text", "json"],
        default: Some("text"),
        summary: "The form of a log line",
        details: "With json each line is one object that has time, level, message, event, group \
            and the fields of the message. duraton-kafka(1) lists the events.",
    }
    LOG_PAYLOADS: SWITCH {
        flag: "log-payloads",
        key: Some("log.payloads"),
        summary: "Let logs show what records hold",
        details: "Off by default, since records often hold personal data.",
    }
    VERBOSE: COUNT {
        flag: "verbose",
        short: Some('v'),
        common: true,
        summary: "Log more; twice for everything",
        details: "Once is the debug level and twice is trace. The variable takes 0, 1 or 2. \
            Overrides RUST_LOG.",
    }
    QUIET: SWITCH {
        flag: "quiet",
        short: Some('q'),
        summary: "Log only warnings and errors",
        details: "Overrides RUST_LOG.",
    }
}

/// Whether a route may have a value of its own.
pub fn is_of_routes(setting: &Setting) -> bool {
    use Subject::{Duraton, Events, Poison, Registry, Retries, Speed};
    match setting.subject {
        Duraton | Events | Registry | Poison | Retries => true,
        Speed => *setting != BUFFER_MEMORY,
        _ => [&TOPICS, &TOPIC_PATTERN, &EXCLUDE_TOPICS].contains(&setting),
    }
}
