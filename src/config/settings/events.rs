//! The settings for how a record becomes an event.

use crate::config::{Kind, Secrecy, Setting, Subject};

settings! {
    FILTER {
        flag: "filter",
        key: Some("filters"),
        kind: Kind::Repeated,
        value_name: "JQ",
        subject: Subject::Events,
        summary: "Send only the records for which this jq expression is true",
        details: "It sees topic, partition, offset, timestamp, key, headers and value, as in \
            '.value.total > 100'. Repeat the flag, and every filter must be true. A dropped \
            record is committed.",
    }
    TRANSFORM {
        flag: "transform",
        key: Some("transforms"),
        kind: Kind::Repeated,
        value_name: "JQ",
        subject: Subject::Events,
        summary: "Replace the value with the result of this jq expression",
        details: "It sees what a filter sees, as in '.value | del(.card)'. Repeat the flag, and \
            each gets the last one's result as the value. No output drops the record, and more \
            than one makes it poison.",
    }
    HASH_KEY {
        flag: "hash-key",
        key: Some("hashKeys"),
        kind: Kind::Repeated,
        value_name: "NAME=FILE",
        joiner: Some("="),
        secrecy: Secrecy::Hidden,
        subject: Subject::Events,
        summary: "A secret for hmac_sha256(NAME) in expressions",
        details: "The key is the file's text, without the white space around it. It is read once, \
            at the start, since another key gives other hashes. Repeat the flag for more.",
    }
    APP {
        flag: "app",
        key: Some("app"),
        shared_variable: Some("DURATON_APP"),
        value_name: "NAME",
        subject: Subject::Events,
        summary: "The app that events come from",
        details: "Left out of the request when unset.",
    }
    EVENT_NAME {
        flag: "event-name",
        key: Some("eventName"),
        value_name: "TEMPLATE",
        subject: Subject::Events,
        summary: "The name of each event",
        details: "A template is text with jq in placeholders, as in 'order.\\(.value.status)'. When \
            unset, an event is named after its record's topic. A record is poison if a null goes \
            into it.",
    }
    DEDUPE_ID {
        flag: "dedupe-id",
        key: Some("dedupeId"),
        value_name: "TEMPLATE",
        subject: Subject::Events,
        summary: "The id by which Duraton drops repeats",
        details: "When unset, it is TOPIC:PARTITION:OFFSET. It needs a placeholder, and must differ \
            between any two records that should both count. A null in a placeholder is poison.",
    }
    DEDUPE_PREFIX {
        flag: "dedupe-prefix",
        key: Some("dedupePrefix"),
        value_name: "TEXT",
        subject: Subject::Events,
        summary: "Text to put directly before every dedupe id",
        details: "The default id is TOPIC:PARTITION:OFFSET, so a second cluster or a re-created \
            topic repeats ids, and Duraton would drop its records as duplicates. Give each a \
            prefix of its own.",
    }
    SESSION {
        flag: "session",
        key: Some("session"),
        value_name: "TEMPLATE",
        subject: Subject::Events,
        summary: "The session that an event belongs to",
        details: "Left out of the request when unset, or when a placeholder is null.",
    }
    TARGET_APP {
        flag: "target-app",
        key: Some("targetApp"),
        value_name: "TEMPLATE",
        subject: Subject::Events,
        summary: "The app that an event is meant for",
        details: "Left out of the request when unset, or when a placeholder is null.",
    }
    RUNNER {
        flag: "runner",
        key: Some("runner"),
        value_name: "TEMPLATE",
        subject: Subject::Events,
        summary: "The runner that an event is pinned to",
        details: "Left out of the request when unset, or when a placeholder is null.",
    }
    TAG {
        flag: "tag",
        key: Some("tags"),
        kind: Kind::Repeated,
        value_name: "NAME=TEMPLATE",
        joiner: Some("="),
        subject: Subject::Events,
        summary: "A tag for each event",
        details: "Repeat the flag for more. A tag with a null in a placeholder is left out.",
    }
    VALUE_FORMAT {
        flag: "value-format",
        key: Some("valueFormat"),
        value_name: "FORMAT",
        choices: &["json", "text", "base64", "registry", "auto"],
        default: Some("json"),
        subject: Subject::Events,
        summary: "How a record's value becomes the event's data",
        details: "With json the value goes in unchanged, with text as a string, and with base64 \
            as a string that encodes its bytes. With registry it is Avro, Protobuf or JSON, \
            decoded by its schema from --schema-registry. With auto it is registry where a record \
            names a schema, and json where it does not. A value that does not fit its format is \
            poison.",
    }
    KEY_FORMAT {
        flag: "key-format",
        key: Some("keyFormat"),
        value_name: "FORMAT",
        choices: &["text", "json", "base64", "registry", "auto"],
        default: Some("text"),
        subject: Subject::Events,
        summary: "How an expression sees a record's key",
        details: "With text, a key that is not UTF-8 is base64; .rawKey is always base64. With \
            auto it is registry where a record names a key's schema, and text where it does not. \
            A key that does not fit its format is poison, but only if an expression can read it.",
    }
    TOMBSTONES {
        flag: "tombstones",
        key: Some("tombstones"),
        value_name: "ACTION",
        choices: &["deliver", "skip"],
        default: Some("deliver"),
        subject: Subject::Events,
        summary: "What to do with a record that has no value",
        details: "With deliver it becomes an event with no data; with skip it is committed and \
            not sent. Under --value-format json, registry or auto an empty value counts too, \
            unless a header names its schema.",
    }
    MAX_RECORD_BYTES {
        flag: "max-record-bytes",
        key: Some("maxRecordBytes"),
        kind: Kind::Number,
        value_name: "SIZE",
        default: Some("16MiB"),
        subject: Subject::Events,
        summary: "The largest value to send",
        details: "A larger one is poison. Give bytes, or a whole number of KiB, MiB, GiB, kB, MB \
            or GB, up to 1GiB.",
    }
}
