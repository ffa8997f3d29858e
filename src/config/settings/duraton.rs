//! The settings for how Duraton is reached.

use crate::config::{Kind, Secrecy, Setting, Subject};

settings! {
    URL {
        flag: "url",
        key: Some("url"),
        shared_variable: Some("DURATON_URL"),
        value_name: "URL",
        default: Some("http://localhost:6770"),
        subject: Subject::Duraton,
        secrecy: Secrecy::Address,
        common: true,
        summary: "Duraton's URL",
        details: "An http or https base URL, to which /events is appended unless it already ends \
            that way. A login in it is sent as Basic authentication when there is no API \
            key. The login and the query are never logged.",
    }
    API_KEY {
        flag: "api-key",
        key: Some("apiKey"),
        shared_variable: Some("DURATON_API_KEY"),
        value_name: "KEY",
        subject: Subject::Duraton,
        secrecy: Secrecy::NoFlag,
        summary: "The API key, sent as a bearer token",
        details: "It has no flag, because other users can read a command line.",
    }
    API_KEY_FILE {
        flag: "api-key-file",
        key: Some("apiKeyFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Duraton,
        common: true,
        summary: "Read the API key here, not in DURATON_API_KEY",
        details: "White space around the key is dropped. The file is read again when it changes, \
            so a new key needs no restart.",
    }
    REQUEST_TIMEOUT {
        flag: "request-timeout",
        key: Some("requestTimeout"),
        kind: Kind::Number,
        value_name: "DURATION",
        default: Some("30s"),
        subject: Subject::Duraton,
        summary: "How long one request may take",
        details: "A request that runs out of time is retried.",
    }
}
