//! jq's regular expressions. The results in the tables are jq 1.8's.

use serde_json::{Value, json};

use crate::preview::preview;

/// The line that `preview` prints for one value.
#[track_caller]
fn outcome(program: &str, value: &Value, flags: &[&str]) -> Value {
    let transform = format!(".value | [{program}]");
    let ran = preview(&[&["--json", "--transform", &transform], flags].concat(), value.to_string());
    assert_eq!(ran.code, Some(0), "{program}: {}", ran.stderr);
    serde_json::from_str(&ran.stdout).unwrap()
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (program, outputs) in cases {
        let line = outcome(program, &json!(0), &[]);
        let outputs: Value = serde_json::from_str(outputs).unwrap();
        assert_eq!(line["body"]["data"], outputs, "{program}: {line}");
    }
}

#[test]
fn classes_and_case_know_unicode() {
    check(&[
        (r#""Zoë 山田_7" | gsub("\\w"; "*")"#, r#"["*** ****"]"#),
        (r#""０９-12" | gsub("\\d"; "*")"#, r#"["**-**"]"#),
        (r#""a\u00a0b\u3000c" | split("\\s"; null)"#, r#"[["a","b","c"]]"#),
        (r#""Øl 7" | gsub("[[:alpha:]]"; "*")"#, r#"["** 7"]"#),
        (r#""Ωmega ж" | [scan("\\p{Lu}|\\p{Cyrillic}")]"#, r#"[["Ω","ж"]]"#),
        (r#""STRASSE É" | test("straße é"; "i")"#, "[true]"),
        (r#""café au" | gsub("é\\b"; "e")"#, r#"["cafe au"]"#),
        (r#""e\u0301😀" | [match("\\X"; "g").length]"#, "[[2,1]]"),
    ]);
}

#[test]
fn flags_and_anchors_mean_what_they_do_in_jq() {
    check(&[
        (r#""a\nb" | test("a.b"; null, "s", "m", "p")"#, "[false,false,true,true]"),
        (
            r#""a\nb" | test("^b"; "", "m"), test("(?m)^b"), test("(?s)a.b")"#,
            "[false,false,true,true]",
        ),
        (r#""end\n" | test("d$"), test("d\\Z"), test("d\\z")"#, "[true,true,false]"),
        (r#""a b" | test("a [ ] b # note"; "x"), test("a b"; "x")"#, "[true,false]"),
        (r#""1 234 56" | match("\\d+"; "l").string"#, r#"["234"]"#),
        (r#""ab1" | match("\\d*"; "", "n").offset"#, "[0,2]"),
        (
            r#""aA" | [match(["a", "gi"]).offset], test(["A"]), capture(["(?<x>A)", "i"])"#,
            r#"[[0,1],true,{"x":"a"}]"#,
        ),
        (r#""aA" | sub("a"; "_"; "", "gi"), [scan("a"; "i")]"#, r#"["_A","__",["a","A"]]"#),
    ]);
}

#[test]
fn groups_are_all_there_and_offsets_count_characters() {
    check(&[
        (
            r#""é😀ab" | match("(x)?(?<n>a)(y*)") | tojson"#,
            r#"["{\"offset\":2,\"length\":1,\"string\":\"a\",\"captures\":[{\"offset\":-1,\"string\":null,\"length\":0,\"name\":null},{\"offset\":2,\"length\":1,\"string\":\"a\",\"name\":\"n\"},{\"offset\":3,\"string\":\"\",\"length\":0,\"name\":null}]}"]"#,
        ),
        (r#""山a山a" | [match("(?<=(山))a"; "g") | .offset, .captures[0].offset]"#, "[[1,0,3,2]]"),
        (r#""k" | capture("(?<a>k)(?<b>v)?")"#, r#"[{"a":"k","b":null}]"#),
        (r#""ba" | capture("(?:(?<a>a)|(?<b>b))+")"#, r#"[{"a":"a","b":"b"}]"#),
        (r#""a1 b" | [scan("([a-z])(\\d)?")]"#, r#"[[["a","1"],["b",null]]]"#),
        (r#""ab" | capture("(?<x>a)|(?<x>b)"; "g")"#, r#"[{"x":null},{"x":"b"}]"#),
        (r#""ab" | capture("(?=(?<x>a))")"#, r#"[{"x":""}]"#),
    ]);
}

#[test]
fn matches_are_replaced_and_split_at() {
    check(&[
        (r##""a12b" | gsub("\\d*"; "#")"##, r##"["#a##b#"]"##),
        (
            r#""ab" | gsub(""; "-"), gsub("^"; ">"), gsub("$"; "<"), gsub("^."; "")"#,
            r#"["-a-b-",">ab","ab<","b"]"#,
        ),
        (
            r#""abc" | split(""; null), [splits("b*")]"#,
            r#"[["","a","b","c",""],["","a","","c",""]]"#,
        ),
        (r#""" | split("a"; null), gsub(""; "x")"#, r#"[[""],"x"]"#),
        (r#""a-b" | gsub("(?<l>\\w)"; .l | ascii_upcase)"#, r#"["A-B"]"#),
        (r#""aba" | gsub("a"; "1", "2")"#, r#"["1b1","2b2"]"#),
        (r#""aba" | gsub("a"; empty), gsub("a"; null), gsub("x"; 1)"#, r#"["aba","b","aba"]"#),
        (r#""a.b(" | split("("), split(".")"#, r#"[["a.b",""],["a","b("]]"#),
        (r#""12345678" | gsub("\\d(?=\\d{4})"; "*")"#, r#"["****5678"]"#),
        (r#""aabcc" | gsub("(.)\\1"; "2")"#, r#"["2b2"]"#),
        (r#""k=v" | sub("k=\\K."; "*")"#, r#"["k=*"]"#),
    ]);
}

#[test]
fn counting_the_work_changes_no_pattern() {
    check(&[
        (
            r#""a*+]b" | [scan("[*+]+"), scan("[]+]+"), scan("[^]*]+"), scan("[[:alpha:]*]+")]"#,
            r#"[["*+","+]","a","+","b","a*","b"]]"#,
        ),
        (r#""a*+b" | test("\\Qa*+\\Eb"), test("a\\*\\+b"), test("\\Q*+")"#, "[true,true,true]"),
        (
            r#""aaa" | match("a+?", "a*+", "a{1,2}?", "a{2,}", "a+{2}", "a{1,2}+").length"#,
            "[1,3,1,3,3,2]",
        ),
        (r#""a{,}{id}" | test("a{,}"), test("{id}")"#, "[true,true]"),
        (r#""aab" | match("a+(?#*[)b", "a+(?#c)?").length"#, "[3,2]"),
        (
            r#""aab" | match("a+ ? # [ *\n b*"; "x").length, match("(?x) a+ # c\n + b").length"#,
            "[3,3]",
        ),
        (r#""((a))" | match("(\\((?:a|\\g<1>)*\\))").length"#, "[5]"),
        (
            r#""abb" | test("a\\g<+1>(b)"), test("a(?+1)(b)"), test("a(*FAIL)|b+$")"#,
            "[true,true,true]",
        ),
        (r#""aab" | match("(?<=a+)b").offset"#, "[2]"),
        (
            r#""aaab" | match("(a)\\1", "(a)\\1+?", "(?<n>a)\\k<n>{2}", "(a){2}?", "\\141{002}").length"#,
            "[2,2,3,2,2]",
        ),
        (r#""aab" | match("(?<=(?:a){2})b", "(?<!\\x{0062}{001})b").offset"#, "[2,2]"),
    ]);
}

#[test]
fn a_pattern_may_be_computed() {
    check(&[
        (r#""aXb" | ("x", "b") as $p | sub($p; "_"; "", "i")"#, r#"["aXb","a_b","aX_","aX_"]"#),
        (r#"def mask(re): gsub(re; "*"); "a1" | mask("\\d"), mask("\\w")"#, r#"["a*","**"]"#),
        (r#"[range(40) as $n | "7" | select(test("^\($n)$"))]"#, r#"[["7"]]"#),
        (r#""(" as $p | "a" | try test($p) catch "bad""#, r#"["bad"]"#),
        (r#"def test($x): $x; test("(")"#, r#"["("]"#),
        (
            r#"(null, 1, ["a"]) | try test("a") catch "no text""#,
            r#"["no text","no text","no text"]"#,
        ),
    ]);
}

/// Here jq differs: it matches once for each byte of a character.
#[test]
fn an_empty_match_is_never_inside_a_character() {
    check(&[(r#""é山" | gsub(""; "-"), [match("x*"; "g").offset]"#, r#"["-é-山-",[0,1,2]]"#)]);
}

#[test]
fn a_literal_that_cannot_compile_is_refused_at_the_start() {
    let deep = format!(r#"test("{}{}")"#, "(".repeat(500), ")".repeat(500));
    let cases = [
        (r#"test("(a")"#, "end pattern with unmatched parenthesis"),
        (r#"gsub("[z-a]"; "")"#, "empty range in char class"),
        (r#"map(capture(["*", "i"]))"#, "target of repeat operator"),
        (r#"split("\\p{Nope}"; null)"#, "invalid character property name"),
        (r#"sub(.p; ""; "q")"#, "invalid regex flag q"),
        (&deep, "depth limit"),
    ];
    for (program, reason) in cases {
        let ran = preview(&["--transform", &format!(".value | {program}")], "");
        ran.refused(&["line 1, column", reason]);
    }
}

#[test]
fn a_runaway_pattern_makes_the_record_poison() {
    let text = json!("a".repeat(16_000) + " @");
    let programs = [
        r#"test("^(a+)+$")"#,
        r#"try test("^(a|a){40}b|x") catch false"#,
        r#"test("\\w+@")"#,
        r#"test("\\w{4000}\\B\\b")"#,
        r#"test("(?:\\w{60}){60}\\B\\b")"#,
        r#"test("^(a+)\\1\\B\\b")"#,
        r#"gsub("a(?=[^@]*@)"; "*") | length"#,
        r#"test("^(?:(?=[^@]*+@).)*$")"#,
        r#"gsub("a"; ""; "l")"#,
        r#". as $all | gsub("a"; $all)"#,
    ];
    for program in programs {
        let line = outcome(program, &text, &["--max-record-bytes", "16384"]);
        assert!(line["reason"].to_string().contains("--max-record-bytes"), "{program}: {line}");
    }
}

#[test]
fn a_long_text_is_within_the_budget() {
    let text = json!("Zoë wrote to  ann@example.org today. ".repeat(25_000));
    let cases = [
        (r#"gsub("\\s+"; " ") | length"#, 900_000),
        (r#"gsub("\\w"; "*") | utf8bytelength"#, 925_000),
        (r#"gsub("(?<user>[\\w.]+)@[\\w.]+"; .user) | length"#, 625_000),
        (r#"[splits(" +")] | length"#, 125_001),
        (r#"last(match("@"; "g")).offset"#, 924_980),
        (r#"match("^.*$").length"#, 925_000),
    ];
    for (program, expected) in cases {
        let line = outcome(program, &text, &[]);
        assert_eq!(line["body"]["data"], json!([expected]), "{program}: {}", line["reason"]);
    }
}
