//! The setting that names the config file.

use crate::config::{Kind, Setting, Subject};

settings! {
    CONFIG {
        flag: "config",
        short: Some('c'),
        kind: Kind::Path,
        value_name: "FILE",
        subject: Subject::File,
        common: true,
        summary: "Read settings from a YAML file",
        details: "Flags and variables beat the file, whose keys duraton-kafka(5) lists. Any value, \
            there or here, may refer to a secret as ${env:NAME} or ${file:PATH}.",
    }
}
