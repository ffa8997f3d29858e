//! The settings for the listener that serves metrics, health, status and pausing.

use crate::config::{Kind, Secrecy, Setting, Subject};

settings! {
    LISTEN {
        flag: "listen",
        key: Some("listen"),
        value_name: "ADDRESS",
        subject: Subject::Admin,
        summary: "Serve metrics, health, status and pausing here",
        details: "Write HOST:PORT, or PORT for 127.0.0.1, or :PORT for every IPv4 interface. Port \
            0 takes a free one, which is logged. Off loopback, status, pause and resume need the \
            token. The commands of those names find the connector by this setting.",
    }
    ADMIN_TOKEN {
        flag: "admin-token",
        key: Some("admin.token"),
        value_name: "TOKEN",
        subject: Subject::Admin,
        secrecy: Secrecy::NoFlag,
        summary: "The bearer token for status, pause and resume",
        details: "It has no flag, because other users can read a command line.",
    }
    ADMIN_TOKEN_FILE {
        flag: "admin-token-file",
        key: Some("admin.tokenFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Admin,
        summary: "Read the token for status, pause and resume here",
        details: "Once there is a token, it is needed on loopback too. The file is read again for \
            each request, so a new token needs no restart.",
    }
    ADMIN_CERT_FILE {
        flag: "admin-cert-file",
        key: Some("admin.certFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Admin,
        summary: "Serve HTTPS with this certificate",
        details: "PEM, with any intermediates after it. It needs --admin-key-file, and is read \
            again when it changes. The commands status, pause and resume trust what is in this \
            file and nothing else, and need no key.",
    }
    ADMIN_KEY_FILE {
        flag: "admin-key-file",
        key: Some("admin.keyFile"),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::Admin,
        summary: "The key of the listener's certificate",
        details: "PEM, without a passphrase. It may be the certificate's file.",
    }
}
