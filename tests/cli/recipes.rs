//! Runs the recipes of `docs/shaping.md`, as the page has them.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::value::RawValue;

use crate::preview::preview;

const PAGE: &str = include_str!("../../docs/shaping.md");

/// The text of the code block that has this label.
#[track_caller]
fn block<'a>(section: &'a str, label: &str) -> &'a str {
    let (_, rest) = section.split_once(&format!("```{label}\n")).expect(label);
    rest.split_once("```").unwrap().0
}

fn section(title: &str) -> &'static str {
    PAGE.split_once(&format!("\n## {title}\n")).unwrap().1.split("\n## ").next().unwrap()
}

/// For each record the body's own text, or else the outcome as a JSON string.
#[track_caller]
fn results(arguments: &[&str], input: &str) -> Vec<String> {
    let ran = preview(&[&["--json"], arguments].concat(), input);
    assert!(ran.code == Some(0) && ran.stderr.is_empty(), "{ran:#?}");
    // Shown if the test fails, for the reasons.
    eprint!("{}", ran.stdout);
    let result = |line| {
        let fields: BTreeMap<&str, &RawValue> = serde_json::from_str(line).unwrap();
        fields.get("body").unwrap_or(&fields["outcome"]).to_string()
    };
    ran.stdout.lines().map(result).collect()
}

#[test]
fn each_recipe_gives_the_output_that_the_page_shows() {
    let recipes: Vec<_> = section("Recipes").split("\n### ").skip(1).collect();
    assert!(recipes.len() >= 5);
    for recipe in recipes {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(block(recipe, "yaml settings").as_bytes()).unwrap();
        let got = results(&["-c", file.path().to_str().unwrap()], block(recipe, "json input"));
        let shown: Vec<_> = block(recipe, "json output").lines().collect();
        assert_eq!(got, shown, "{}", recipe.lines().next().unwrap());
    }
}
