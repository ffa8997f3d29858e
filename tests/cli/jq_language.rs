//! jq's operators, paths and numbers. Unless a test says otherwise, the results are those of jq 1.8.2.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::preview::preview;

pub const FAILS: &str = "fails";

/// Each case is a program, and its outputs as JSON with commas between them.
#[track_caller]
pub fn check(cases: &[(&str, &str)]) {
    type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;
    for (program, expected) in cases {
        let ran = preview(&["--json", "--transform", &format!(".value | [{program}]")], "{}");
        assert!(ran.code == Some(0) && !ran.stdout.contains("broke down"), "{program}: {ran:#?}");
        let line: Fields = serde_json::from_str(&ran.stdout).unwrap();
        let outputs = line.get("body").map_or(FAILS, |body| {
            let data = serde_json::from_str::<Fields>(body.get()).unwrap()["data"].get();
            &data[1..data.len() - 1]
        });
        assert_eq!(outputs, *expected, "{program}: {ran:#?}");
    }
}

#[test]
fn the_listed_differences_from_jq_stay() {
    check(&[
        ("9007199254740993 + 2, 100000000000000000000 % 7", "9007199254740995,2"),
        (r#"1e3, "\(1e3)""#, r#"1e3,"1e3""#),
        ("{} | .a = .b // 1", r#"{"a":1}"#),
        ("(1, 2) + (10, 20)", "11,21,12,22"),
        ("{} | .[0]", "null"),
    ]);
}

#[test]
fn operators_rank_as_in_jq() {
    check(&[
        (
            "125000 / 1000 % 60, 3 * 7 % 4, 3 * (7 % 4), 17 % 5 * 2, 17 % 10 % 4, 2 + 7 % 4",
            "5,1,9,4,3,5",
        ),
        (
            r#""\(3 * 7 % 4)", {a: (3 * 7 % 4)}, (def f: 3 * 7 % 4; f), ([0, 1][3 * 7 % 4])"#,
            r#""1",{"a":1},1,1"#,
        ),
        (
            "-7 % 4 * 2, 1 - 2 - 3, 8 / 2 / 2, (1 + 2 as $x | -$x), (1, 2 | . + 1), (null // 1 + 1)",
            "-6,-4,2,-3,2,3,2",
        ),
        ("true or false and false, (false // false or true), (1 < 2 and 2 < 3)", "true,true,true"),
        ("{a: 7} | (.a %= 4), (.a *= 2 % 3)", r#"{"a":3},{"a":14}"#),
    ]);
}

#[test]
fn arithmetic_is_that_of_jq() {
    check(&[
        (
            "25.5 % 10, 5 % 2.9, -5.5 % 2, 5 % -2, 5 % 1e30, 1e30 % 7, (5 % nan | isnan)",
            "5,1,-1,1,5,0,true",
        ),
        ("1 / 0", FAILS),
        ("0 / 0.0", FAILS),
        ("1 % 0", FAILS),
        ("1 % 0.5", FAILS),
        ("try (3 / 0) catch 0, ((0 / 0)? // null), ({a: 1} | (.a /= 0)? // 2)", "0,null,2"),
        (
            r#""ab" * (0, 0.5, 1.5, 2, -0.5, nan), 2 * "c", "" * 1e18"#,
            r#""","","ab","abab",null,null,"cc","""#,
        ),
        (
            r#""a,b" / ",", "" / ",", "éa" / "", [1, 2, 1] - [1], null + 1, [1] + null"#,
            r#"["a","b"],[],["é","a"],[2],1,[1]"#,
        ),
        (
            "{a: {b: 1}, c: 1} | . * {a: {d: 2}, c: {}}, . + {a: 2}",
            r#"{"a":{"b":1,"d":2},"c":{}},{"a":2,"c":1}"#,
        ),
        ("{} - {}", FAILS),
        ("[1] * 2", FAILS),
        (
            "1 == 1.0, [1, {a: 2}] == [1, {a: 2.0}], ({a: 1} as $o | $o < {a: 2}), nan == nan, nan < nan",
            "true,true,true,false,true",
        ),
        ("reduce range(12) as $i (2; . * .) | isinfinite", "true"),
    ]);
}

#[test]
fn numbers_in_text_are_those_of_jq() {
    check(&[
        (
            r#""\(5000 / 100) EUR", "\([1 / 2, 4 / 2])", "\({a: (3.5 * 2)})", "\(1.10)""#,
            r#""50 EUR","[0.5,2]","{\"a\":7}","1.10""#,
        ),
        (
            r#""\(1e15 * 1) \(1e16 * 1) \(1.5e17 * 1) \(1e-4 * 1) \(1e-5 * 1) \(1.25e-7 * -1)""#,
            r#""1000000000000000 1e+16 1.5e+17 0.0001 1e-05 -1.25e-07""#,
        ),
        (
            r#""\(0.1 + 0.2) \(nan) \(infinite) \(-infinite) \(1e300 * 10)""#,
            r#""0.30000000000000004 null 1.7976931348623157e+308 -1.7976931348623157e+308 1e+301""#,
        ),
        (
            r#"@text "\(4 / 2)", @json "a\("b")\(4 / 2)", @base64 "x\(4 / 2)y", @uri "a b""#,
            r#""2","a\"b\"2","xMg==y","a b""#,
        ),
    ]);
}

#[test]
fn indexes_and_slices_are_those_of_jq() {
    check(&[
        ("null | .[-4:], .[:2], .a[1:][0], .[1.5]", "null,null,null,null"),
        (
            "[1, 2, 3, 4] | .[length / 2], .[1.5], .[-1.5], .[-0.5], .[nan], .[1e30], .[-5]",
            "3,2,4,1,null,null,null",
        ),
        (
            "[1, 2, 3, 4] | .[1.5:2.5], .[-2.5:-0.5], .[nan:2], .[1:nan], .[3:1], .[null:1], .[-9:9]",
            "[2,3],[2,3,4],[1,2],[2,3,4],[],[1],[1,2,3,4]",
        ),
        (r#""aéc😀ef" | .[:length / 2], .[-3:], .[1.2:1.4], .[9:]"#, r#""aéc","😀ef","é","""#),
        ("[1, 2, 1, 2] | .[[1, 2]], .[{start: 1, end: 2}], getpath([1.5])", "[0,2],[2],2"),
        (r#"[1, 2] | .["a":]"#, FAILS),
        ("[1, 2] | .[true]", FAILS),
        ("{a: 1} | .[1:]", FAILS),
        (r#"1 | .[1:]?, .[]?, .["a" + "b"]?, .a?"#, ""),
        (
            r#"{k: "b", a: {b: [5, 6]}, i: 1} | .a[.k][.i], .a.b[.i:], getpath(["a", "x", "y"])"#,
            "6,[6],null",
        ),
        (
            "[[1, 2], [3, 4]] | [.[][0, 1]], [.[0, 1][]], [.[(0, 1):(1, 2)]]",
            "[1,3,2,4],[1,2,3,4],[[[1,2]],[[1,2],[3,4]],[],[[3,4]]]",
        ),
        (
            "{a: [1, {b: 2}]} | [..], [path(..)], [recurse(.[]?; . != 1)]",
            r#"[{"a":[1,{"b":2}]},[1,{"b":2}],1,{"b":2},2],[[],["a"],["a",0],["a",1],["a",1,"b"]],[{"a":[1,{"b":2}]},[1,{"b":2}],{"b":2},2]"#,
        ),
        ("{(1): 2}", FAILS),
        ("{(null): 2}", FAILS),
        (
            r#""k" as $k | {($k, "j"): 1}, {$k}, {"a\(1)": 2}"#,
            r#"{"k":1},{"j":1},{"k":"k"},{"a1":2}"#,
        ),
    ]);
}

#[test]
fn paths_and_assignments_are_those_of_jq() {
    check(&[
        (
            r#"null | path(.[1:]), path(.a[1.5]), path(getpath(["a", 0]) | .b), (.[1:2] = [1])"#,
            r#"[{"start":1,"end":null}],["a",1.5],["a",0,"b"],[1]"#,
        ),
        (
            "[1, 2] | del(.[1.5]), (.[1.5] = 9), (.[length / 2] += 1), (.[3] = 0), del(.[0.5:1.2])",
            "[1],[1,9],[1,3],[1,2,null,0],[]",
        ),
        (
            "[1, 2, 3] | (.[1:] |= map(. * 2)), (.[:1] = []), (.[1:][0] = 7), (.[5:] = [4])",
            "[1,4,6],[2,3],[1,7,3],[1,2,3,4]",
        ),
        (r#""abc" | .[1:] = "x""#, FAILS),
        ("[1] | .[1:] = 2", FAILS),
        ("{} | .[0] = 1", FAILS),
        ("{} | del(.[0])", FAILS),
        ("[1] | .[-2] = 1", FAILS),
        (
            "{a: null, b: 1, c: false} | [path(.[] // .d)], ((.a, .c) // .d) = 2, (.[] //= 3)",
            r#"[["b"]],{"a":null,"b":1,"c":false,"d":2},{"a":3,"b":1,"c":3}"#,
        ),
        (
            "{a: 1} | (try .a.b catch empty) = 2, ((.a.b)? |= 3), (label $out | .a, break $out) = 4",
            r#"{"a":1},{"a":1},{"a":4}"#,
        ),
        ("{a: {b: 1}} | path(.x | null)", r#"["x"]"#),
        (
            "{a: [1, 2]} | (first(.a[]) = 0), ((.a[] | select(. > 1)) |= empty), (.a[] |= (., 9))",
            r#"{"a":[0,2]},{"a":[1]},{"a":[1,2]}"#,
        ),
        (
            "{a: 1, b: 2} | (.[] += .a), (.a, .b) = (3, 4), (if .a then .b else .c end) |= -.",
            r#"{"a":2,"b":3},{"a":3,"b":3},{"a":4,"b":4},{"a":1,"b":-2}"#,
        ),
        (
            "{a: [{b: 1}]} | (.. | numbers) += 1, (def f: .a, (.a[]? | .b); [path(f)])",
            r#"{"a":[{"b":2}]},[["a"],["a",0,"b"]]"#,
        ),
        ("path(1)", FAILS),
    ]);
}

#[test]
fn loops_are_those_of_jq() {
    check(&[
        ("reduce (1, 2) as $x (0; if $x == 1 then . + $x else empty end)", "null"),
        ("reduce (1, 2) as $x (5; if $x == 2 then [.] else empty end)", "[null]"),
        ("reduce (1, 2) as $x (0, 10; . + 1, . + 2), reduce empty as $x (3; 4)", "4,14,3"),
        ("foreach (2, 1, 3) as $x (0; if $x > 1 then . + $x else empty end)", "2,3"),
        ("foreach (1, 2) as $x (0; . + 1, . + 10; [$x, .])", "[1,1],[1,10],[2,11],[2,20]"),
        ("foreach ([1, 2], [3, 4]) as [$a, $b] (0, 1; . + $a * $b)", "2,14,3,15"),
        (
            "foreach (foreach (1, 2, 3) as $x (0; . + $x)) as $y (0; . + reduce range($y) as $z (0; . + 1))",
            "1,4,10",
        ),
        ("foreach (1, 2) as $x (0; . + $x) | foreach (., .) as $y (0; . + $y)", "1,2,3,6"),
        (
            "label $out | foreach (1, 2, 3) as $x (0; . + $x, if $x == 2 then break $out else empty end)",
            "1,3",
        ),
        (
            r#"try reduce (1, error("e")) as $x (0; 1) catch ., try foreach (1, error("e")) as $x (0; 1) catch ."#,
            r#""e",1,"e""#,
        ),
        (
            "[range(0; 1; 0.25)], [range(3; 0; -1)], [range(0; 3; 0)], [range(2.5)], [range(1, 2; 3)]",
            "[0,0.25,0.5,0.75],[3,2,1],[],[0,1,2],[1,2,2]",
        ),
        (r#"range("a")"#, FAILS),
        ("[[1, 2], [3, 4]] | combinations", "[1,3],[1,4],[2,3],[2,4]"),
        (
            "[limit(3; 1 | repeat(. * 2))], [1 | while(. < 5; . * 2)], (1 | until(. > 5; . * 2))",
            "[2,2,2],[1,2,4],8",
        ),
        ("def fac: if . < 2 then 1 else . * (. - 1 | fac) end; 10 | fac", "3628800"),
        (
            "def even: def odd: . > 0 and (. - 1 | even); . == 0 or (. - 1 | odd); 10, 7 | even",
            "true,false",
        ),
        (
            "def apply(f; $n): if $n == 0 then f else apply(f | f; $n - 1) end; 0 | apply(. + 1; 3)",
            "8",
        ),
        ("def f($length): length + $length; [] | f(2)", "4"),
        (
            r#"try (1, error({a: 2}), 3) catch .a, (try error(null) catch .), [(1, error("x"), 2)?]"#,
            "1,2,null,[1]",
        ),
        (
            r#"try (try error("a") catch error(. + "b")) catch ., (try (1 | .a) catch type)"#,
            r#""ab","string""#,
        ),
        (r#"error("x") // 1"#, FAILS),
        ("(null, 1, false, 2) // 3, (empty // 4), ((null, false) // 5)", "1,2,4,5"),
    ]);
}
