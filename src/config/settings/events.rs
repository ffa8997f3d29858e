//! The settings for how a record becomes an event.

use crate::config::{Kind, Setting, Subject};

settings! {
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
        value_name: "NAME",
        subject: Subject::Events,
        summary: "The name of every event",
        details: "When unset, an event is named after its record's topic.",
    }
    DEDUPE_PREFIX {
        flag: "dedupe-prefix",
        key: Some("dedupePrefix"),
        value_name: "TEXT",
        subject: Subject::Events,
        summary: "Text to put directly before every dedupe id",
        details: "An id is TOPIC:PARTITION:OFFSET, so a second cluster or a re-created topic \
            repeats ids, and Duraton would drop its records as duplicates. Give each a \
            prefix of its own.",
    }
    VALUE_FORMAT {
        flag: "value-format",
        key: Some("valueFormat"),
        value_name: "FORMAT",
        choices: &["json", "text", "base64"],
        default: Some("json"),
        subject: Subject::Events,
        summary: "How a record's value becomes the event's data",
        details: "With json the value goes in unchanged, with text as a string, and with base64 \
            as a string that encodes its bytes. A value that is not JSON, or for text not \
            UTF-8, is poison.",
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
            not sent. Under --value-format json an empty value counts too.",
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
