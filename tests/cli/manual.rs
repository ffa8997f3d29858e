//! Keeps the generated parts of the man page in step with the settings, and writes them on request.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use duraton_kafka::config::{FORCED_CONSUMER, FORCED_PRODUCER, Kind, Secrecy, Setting, settings};

use regex::Regex;

use crate::process::run;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/man/duraton-kafka.1");
const FILE_PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/man/duraton-kafka.5");

#[test]
fn the_manual_is_current() {
    let parts = [("options", options()), ("properties", properties()), ("variables", variables())];
    check_current(PAGE, &parts);
}

#[test]
fn the_manual_of_the_config_file_is_current() {
    check_current(FILE_PAGE, &[("keys", keys())]);
}

fn check_current(path: &str, parts: &[(&str, String)]) {
    let page = fs::read_to_string(path).unwrap();
    let fresh = parts.iter().fold(page.clone(), |page, (name, text)| with_part(&page, name, text));
    if env::var_os("UPDATE_MANUAL").is_some() {
        fs::write(path, fresh).unwrap();
    } else {
        assert!(
            page == fresh,
            "{path} is stale; run: UPDATE_MANUAL=1 cargo test --test cli is_current"
        );
    }
}

#[test]
fn the_manual_draws_no_warning_from_mandoc() {
    let output = Command::new("mandoc").args(["-Tlint", PAGE, FILE_PAGE]).output();
    let output = output.expect("this test needs mandoc; scripts/test installs it");
    assert!(output.status.success() && output.stdout.is_empty(), "{output:?}");
}

#[test]
fn the_manual_has_every_command() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (_, commands) = page.split_once(".SH COMMANDS").unwrap();
    let tags: Vec<_> = commands.split(".SH").next().unwrap().split(".TP\n").skip(1).collect();
    let help = run(&mut crate::process::command("--help")).stdout;
    let (_, listed) = help.split_once("Commands:\n").unwrap();
    for name in listed.lines().map_while(|line| line.split_whitespace().next()) {
        assert!(tags.iter().any(|tag| tag.lines().next().unwrap().contains(name)), "{name}");
    }
}

#[test]
fn the_manual_lists_the_events_of_the_log() {
    fn code(path: &Path) -> String {
        match fs::read_dir(path) {
            Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
            Err(_) => {
                fs::read_to_string(path).unwrap().split("\nmod tests {").next().unwrap().into()
            }
        }
    }
    let all = |pattern, text: &str| -> BTreeSet<String> {
        Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].into()).collect()
    };
    let code = code(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let calls = all(r"(?-u:\b)((?:info|warn|error)!\(\s*.*)", &code);
    assert_eq!(Vec::from_iter(calls.iter().filter(|it| !it.contains("event = "))), [""; 0]);

    let mut logged = all(r#"(?:event =|[lL]evel(?:::\w+)?,)\s*"([a-z_]+)""#, &code);
    // The formatter gives these two to the lines that name none.
    logged.extend(["debug", "library"].map(Into::into));
    let page = fs::read_to_string(PAGE).unwrap();
    let events = page.split_once(".SS Events").unwrap().1.split(".SH").next().unwrap();
    let tags = Vec::from_iter(all(r"\.TP\n\.BR? (.*)", events)).join(" ");
    assert_eq!(all("([a-z_]+)", &tags), logged);
}

fn with_part(page: &str, name: &str, text: &str) -> String {
    let begin = page.find(&format!(".\\\" Begin generated {name}.")).unwrap();
    let start = begin + page[begin..].find('\n').unwrap() + 1;
    let end = page.find(&format!(".\\\" End generated {name}.")).unwrap();
    format!("{}{text}{}", &page[..start], &page[end..])
}

fn options() -> String {
    let mut roff = String::new();
    for subject in settings::ALL.chunk_by(|a, b| a.subject == b.subject) {
        roff += &format!(".SS {}\n", subject[0].subject.title());
        for setting in subject.iter().filter(|setting| setting.secrecy != Secrecy::NoFlag) {
            let short = setting.short.map(|c| bold(&format!("-{c}")) + ", ").unwrap_or_default();
            let long = bold(&format!("--{}", setting.flag));
            let value = format!(" \\fI{}\\fR", setting.value_name.to_lowercase());
            let value = if setting.takes_value() { &value } else { "" };
            roff += &format!(".TP\n{short}{long}{value}\n{}", description(setting));
            for (name, fact) in setting.facts() {
                roff += &format!(
                    ".br\n{}{}: {}\n",
                    name[..1].to_uppercase(),
                    &name[1..],
                    escape(&fact)
                );
            }
        }
    }
    roff
}

fn keys() -> String {
    let entry = |setting: &&Setting| {
        let takes = match setting.kind {
            Kind::Switch => "true or false".into(),
            _ if !setting.choices.is_empty() => setting.choices.join(", "),
            _ if setting.joiner.is_some() => "map or list".into(),
            Kind::List | Kind::Repeated => "list".into(),
            _ => setting.value_name.to_lowercase(),
        };
        let default = setting.default_text().map(|it| format!(".br\nDefault: {}\n", escape(&it)));
        let stronger = match setting.secrecy {
            Secrecy::NoFlag => setting.variable(),
            _ => format!("--{},\n{}", setting.flag, setting.variable()),
        };
        Some(format!(
            ".TP\n{}: \\fI{}\\fR\n{}{}.br\nOverridden by: {}\n",
            bold(setting.key?),
            escape(&takes),
            description(setting),
            default.unwrap_or_default(),
            escape(&stronger)
        ))
    };
    settings::ALL.iter().filter_map(entry).collect()
}

fn variables() -> String {
    let flagless = settings::ALL.iter().filter(|setting| setting.secrecy == Secrecy::NoFlag);
    flagless.map(|s| format!(".TP\n{}\n{}", bold(&s.variable()), description(s))).collect()
}

fn properties() -> String {
    let list = |(client, table): (&str, &[(&str, &str)])| {
        let pairs: Vec<_> = table.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        format!(".TP\n.B {client}\n{}", pairs.join(".br\n"))
    };
    [("Consumer", FORCED_CONSUMER), ("Producer", FORCED_PRODUCER)].map(list).concat()
}

fn description(setting: &Setting) -> String {
    let styled = |word: &str| {
        let bare = word.trim_end_matches([',', '.', ';']);
        if bare.starts_with("--") || bare.starts_with("DURATON_") {
            bold(bare) + &word[bare.len()..]
        } else {
            escape(word)
        }
    };
    // roff wants short lines, and a new one for each sentence.
    let mut lines: Vec<String> = Vec::new();
    for word in format!("{}. {}", setting.summary, setting.details).split(' ').map(styled) {
        match lines.last_mut().filter(|line| !line.ends_with('.') && line.len() + word.len() < 78) {
            Some(line) => *line += &format!(" {word}"),
            // A line that starts with one of these would be a request.
            None if word.starts_with(['.', '\'']) => lines.push(format!("\\&{word}")),
            None => lines.push(word),
        }
    }
    lines.join("\n") + "\n"
}

fn bold(text: &str) -> String {
    format!("\\fB{}\\fR", escape(text))
}

/// A bare hyphen may be typeset as one that a shell would not take.
fn escape(text: &str) -> String {
    text.replace('\\', "\\e").replace('-', "\\-")
}
