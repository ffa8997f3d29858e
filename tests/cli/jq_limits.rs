//! Expressions that run or grow too far. The budget grows with `--max-record-bytes`, so a small
//! limit keeps these quick.

use serde_json::{Value, json};

use crate::preview::preview;

const STEPS: &str = "too many steps";
const BYTES: &str = "grow far past";
const DEPTH: &str = "deeper than 128 levels";
const RECURSION: &str = "recursion goes too deep";

#[track_caller]
fn outcome(program: &str, limit: &str, value: &str) -> Value {
    let transform = format!(".value | {program}");
    let ran = preview(&["--json", "--max-record-bytes", limit, "--transform", &transform], value);
    assert_eq!(ran.code, Some(0), "{program}: {ran:#?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

/// Each program runs where an error would be swallowed.
#[track_caller]
fn check_poison(cause: &str, limit: &str, programs: &[&str]) {
    for program in programs {
        let line = outcome(&format!("(try ({program} | empty) catch 1)? // 2"), limit, "{}");
        let reason = line["reason"].as_str().unwrap_or_default();
        assert!(line["outcome"] == "poison" && reason.contains(cause), "{program}: {line}");
    }
}

#[test]
fn a_loop_without_end_is_poison() {
    let doubled_work = format!("def d(f): f | f; {}.{}", "d(".repeat(40), ")".repeat(40));
    let product = "(1, 2) | ".repeat(60) + ".";
    let programs = [
        "repeat(1)",
        "range(1e18)",
        "range(infinite) + empty",
        "limit(1e18; repeat(try error catch 1))",
        "until(false; .)",
        "while(true; .)",
        "recurse(.)",
        "recurse(., .)",
        "def f: f; f",
        "def f: f, 1; f",
        "reduce range(1e18) as $i (0; .)",
        "last(foreach repeat(1) as $i (0, 1; .))",
        "[range(100)] as $a | $a[] | $a[] | $a[] | $a[]",
        "[range(5000)] as $a | [range(5000)] as $b | $a[] | $a == $b",
        "path((repeat(.) | select(false)) // 1)",
        &doubled_work,
        &product,
    ];
    check_poison(STEPS, "1KiB", &programs);
}

#[test]
fn recursion_without_end_is_poison() {
    let wide = format!("def f: {}f{}; f", "[".repeat(200), "]".repeat(200));
    let programs = [
        "def f: 1 + f; f",
        "def f: [f]; f",
        "def f: try f catch 1; f",
        "def f: def g: f | .; g; f",
        "def f(g): f(g | g); f(.)",
        "def f: .a |= f; f",
        "def f: reduce f as $x (0; 1); f",
        "def f: (1 | select(false), f) | .; f",
        &wide,
    ];
    check_poison(RECURSION, "1MiB", &programs);
}

#[test]
fn a_value_that_grows_too_far_is_poison() {
    let programs = [
        r#""x" * 1e15"#,
        r#""a" | repeat_on(. + .)"#,
        r#""a" | repeat_on("\(.)\(.)")"#,
        r#""ab" | repeat_on(@base64)"#,
        r#""a" | repeat_on(tojson)"#,
        r#"{a: "a"} | repeat_on(.a += .a)"#,
        "[1] | repeat_on(. + .)",
        "[1] | repeat_on(.[:0] = .)",
        "repeat_on([., .])",
        "repeat_on(.a = . | .b = .)",
        "null | .[1e9] = 1",
        "null | setpath([1e18]; 1)",
        "[range(1e9)]",
        "[range(40) | [1, 2]] | combinations",
        "range(1e9) as $i | [range(1000)] | [range(1000) as $j | . + [$j]]",
        r#""x" * 60000 | [limit(5000; repeat(.))] | "\(.)""#,
        r#""x" * 60000 | [limit(5000; repeat(. + "y" | .[:1]))]"#,
        r#"[range(50000)] | join("x" * 50000)"#,
    ];
    let programs =
        programs.map(|it| format!("def repeat_on(f): reduce range(60) as $i (.; f); {it}"));
    check_poison(BYTES, "1KiB", &programs.each_ref().map(String::as_str));
}

#[test]
fn a_value_or_a_path_that_nests_too_deep_is_poison() {
    let programs = [
        "until(false; [.])",
        "def f: {a: .} | f; f",
        "until(false; . as $all | {} | .a += [$all])",
        "until(false; . as $all | {} | .a |= (.b = $all))",
        "path(last(limit(1e5; recurse(.a))))",
        "path(reduce range(1e5) as $i (.; .a))",
    ];
    check_poison(DEPTH, "1MiB", &programs);
}

#[test]
fn an_error_about_a_large_value_is_caught_in_brief() {
    let program = r#""x" * 60000 | [limit(5000; repeat(.))] | try (. + 1) catch length"#;
    assert_eq!(outcome(program, "1KiB", "1")["body"]["data"], 600);
}

#[test]
fn a_long_recursion_that_ends_is_delivered() {
    for program in [
        "def sum: if . == 0 then 0 else 1 + (. - 1 | sum) end; sum",
        "def up($n): if . == $n then . else . + 1 | up($n) end; . as $n | -20000 | up($n)",
    ] {
        assert_eq!(outcome(program, "1MiB", "2000")["body"]["data"], 2000, "{program}");
    }
}

#[test]
fn a_computed_pattern_is_paid_for_once() {
    let program = r#"([range(200) | "w\(.)"] | join("|")) as $words
        | [range(2000) | "w7" | select(test($words))] | length"#;
    assert_eq!(outcome(program, "128KiB", "{}")["body"]["data"], 2000);
}

#[test]
fn a_pattern_from_a_record_cannot_take_forever_to_compile() {
    let chain = |call: &str, groups: usize| {
        let group = |at: usize| format!("(?<g{at}>{})", call.replace('N', &(at + 1).to_string()));
        let pattern = (0..groups).map(group).collect::<String>() + &format!("(?<g{groups}>a)");
        outcome(r#". as $re | "a" * 40 | test($re)"#, "1MiB", &json!(pattern).to_string())
    };
    for call in [r"\g<gN>\g'gN'", "(?&gN)(?&gN)", "(?+1)(?+1)"] {
        assert_eq!(chain(call, 4)["body"]["data"], true, "{call}");
        let line = chain(call, 40);
        assert!(line["reason"].as_str().unwrap_or_default().contains("invalid regex"), "{line}");
    }
}

/// A quadratic cost would overspend here, and so would one of several times the present.
#[test]
fn heavy_work_on_the_largest_record_is_delivered() {
    let row = |id| json!({"id": id, "k": format!("k{}", id % 7), "tags": ["a", null]});
    let rows = Value::from_iter((0..3300).map(row)).to_string();
    for program in [
        "reduce .[] as $r ([]; . + [$r.id?])",
        "reduce .[] as $r ({}; .[$r.id | tostring] = ($r.tags[]? // 0))",
        "reduce .[] as $r ({}; . + {($r.id | tostring): (try $r.k)})",
        "reduce .[] as $r ({}; if $r.k? then .all += [$r] else . end) | .all",
        "reduce .[] as $r ({}; .all |= (. // []) + [$r]) | .all",
        r#"reduce .[] as $r (""; . + ($r | tojson) + " ") | split(" ")[1:]"#,
        "reduce .[] as $r ({}; .[$r.k] = .[$r.k] + [$r.id]) | add",
        "[foreach .[] as $r ([]; . + [$r]; length)]",
        ".[].id += 1 | (.. | strings) |= ascii_upcase | del(.. | nulls)",
        "walk(if type == \"object\" then with_entries(.key |= ascii_upcase) end)",
        "group_by(.k) | map(sort_by(-.id)) | add | unique | tojson | fromjson",
        ". as $all | reduce paths(numbers) as $p (null; setpath($p; $all | getpath($p)))",
    ] {
        let line = outcome(&format!("{program} | length"), "128KiB", &rows);
        assert_eq!(line["body"]["data"], 3300, "{program}: {line}");
    }
}
