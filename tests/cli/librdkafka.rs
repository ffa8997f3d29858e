//! Holds what the project assumes of librdkafka against the library that is linked.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use duraton_kafka::config::catalogue::{self, Client};
use duraton_kafka::kafka::properties::check;
use rdkafka::ClientConfig;

/// The cells of each row of the library's own tables: name, clients, ..., description.
fn documented() -> Vec<Vec<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = CString::new(file.path().as_os_str().as_bytes()).unwrap();
    // SAFETY: both strings end in NUL, and the stream is checked before use and closed once.
    unsafe {
        let stream = libc::fopen(path.as_ptr(), c"w".as_ptr());
        assert!(!stream.is_null());
        rdkafka::bindings::rd_kafka_conf_properties_show(stream.cast());
        libc::fclose(stream);
    }
    let text = fs::read_to_string(file).unwrap();
    let settable = |line: &&str| line.contains("*Type: ") && !line.contains("see dedicated API");
    let cells = |line: &str| line.split(" | ").map(|cell| cell.trim().to_owned()).collect();
    text.lines().filter(settable).map(cells).collect()
}

#[test]
fn the_catalogue_has_each_property_of_librdkafka_with_its_clients_and_aliases() {
    let rows = documented();
    assert!(rows.len() > 150, "{rows:?}");
    let mut drift = Vec::new();
    for row in &rows {
        let Some(name) = catalogue::canonical(&row[0]) else {
            drift.push(format!("{} is missing", row[0]));
            continue;
        };
        for (client, letter) in Client::BOTH.into_iter().zip(["C", "P"]) {
            if client.takes(name) != (row[1] == letter || row[1] == "*") {
                drift.push(format!("{} is wrong for the {}", row[0], client.name()));
            }
        }
        let target = row.last().unwrap().strip_prefix("Alias for `");
        if let Some((target, _)) = target.and_then(|rest| rest.split_once('`'))
            && catalogue::canonical(target) != Some(name)
        {
            drift.push(format!("{} is an alias of {target}", row[0]));
        }
        if ["password", "secret", "passphrase", ".pem"].iter().any(|end| name.ends_with(end))
            && !catalogue::is_secret(name)
        {
            drift.push(format!("{name} would be shown"));
        }
    }
    let is_unknown =
        |name: &str| check(name, "1").is_err_and(|why| why.contains("No such configuration"));
    assert!(is_unknown("no.such.name"));
    drift.extend(catalogue::names().filter(|n| is_unknown(n)).map(|n| format!("{n} is gone")));
    assert!(drift.is_empty(), "{drift:#?}");
}

#[test]
fn librdkafka_is_built_with_every_login_and_codec_that_the_docs_promise() {
    let built =
        ClientConfig::new().create_native_config().unwrap().get("builtin.features").unwrap();
    let built: Vec<_> = built.trim_end_matches('\0').split(',').collect();
    assert_eq!(built.contains(&"sasl_gssapi"), cfg!(feature = "kerberos"));
    for feature in "ssl sasl_plain sasl_scram sasl_oauthbearer gzip snappy lz4 zstd".split(' ') {
        assert!(built.contains(&feature), "no {feature} in {built:?}");
    }
}

/// Its threads outlive `main`, and may be inside MIT Kerberos or OpenSSL. glibc's loader tells what it calls.
#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn no_librarys_destructor_runs_at_the_exit() {
    for (line, code) in [("check --offline -G g -t t", 0), ("--no-such-flag", 2)] {
        let ran = crate::process::run(crate::process::command(line).env("LD_DEBUG", "files"));
        assert_eq!(ran.code, Some(code), "{ran:#?}");
        assert!(ran.stderr.contains("calling init") && !ran.stderr.contains("calling fini"));
    }
}
