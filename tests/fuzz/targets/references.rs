//! `${…}` in a value, against the grammar as a regular expression.

use duraton_kafka::config::settings::DEDUPE_PREFIX;
use regex::Regex;

use super::setup::{Sandbox, VARIABLES, may_leave, resolved};
use crate::target::{Parsed, Target};

const CORPUS: [&str; 5] = [
    "${env:A}",
    "a-${env:EMPTY:-b:-c}-${env:AGAIN}$",
    "${file:word}/${env:A}",
    "${file:pairs:k} and $${env:A} {}",
    "${env:UNSET:-}$$${file:word}${env:A:-x}",
];
const WORDS: [&str; 14] = [
    "${", "$${", "$", "}", ":", ":-", "env", "file", "EMPTY", "empty", "blank", "pairs", "word",
    "..",
];

fn brought_in(reference: &str) -> Option<&str> {
    let Some(variable) = reference.strip_prefix("env:") else {
        return match reference {
            "file:word" => Some("two"),
            "file:pairs" => Some("k=first\nblank=\nk = three"),
            "file:pairs:k" => Some("three"),
            _ => None,
        };
    };
    let (name, default) = variable.split_once(":-").map_or((variable, None), |(n, d)| (n, Some(d)));
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    let set = VARIABLES.into_iter().find(|(known, value)| *known == name && !value.is_empty());
    set.map(|(_, value)| value).or(default).filter(|_| is_name && !name.is_empty())
}

fn expanded(grammar: &Regex, text: &str) -> Option<String> {
    if !text.contains("${env:") && !text.contains("${file:") {
        return Some(text.into());
    }
    let pieces = grammar.find_iter(text).map(|piece| match piece.as_str() {
        "$${" => Some("${"),
        piece => match piece.strip_prefix("${") {
            Some(inside) if inside.contains("${") => None,
            Some(inside) => brought_in(inside.strip_suffix('}')?),
            None => Some(piece),
        },
    });
    pieces.collect()
}

#[test]
fn expansion() {
    let (sandbox, grammar) = (Sandbox::new(), Regex::new(r"\$\$\{|\$\{[^}]*\}?|[^$]+|\$").unwrap());
    Target::new(500, CORPUS).words(WORDS).run_on_text(|text| {
        if may_leave(text) || text.contains("ca.pem") {
            return Parsed::NotTried;
        }
        let resolution = sandbox.within(|| resolved(&[(&DEDUPE_PREFIX, text)]));
        let ours = resolution.config.map(|config| config.routes[0].clone().shape.dedupe_prefix);
        assert_eq!(ours, expanded(&grammar, text), "{:?}", resolution.findings);
        Parsed::of(ours.is_some())
    });
}
