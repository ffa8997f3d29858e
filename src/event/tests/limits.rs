//! What no record and no expression may do to the process. A test's stack is a partition thread's.

use super::*;

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

#[test]
fn values_nest_up_to_128_levels() {
    let deepest = nested(128);
    for transform in
        [".value", "walk(.) | .value", ".value | tojson | fromjson", "[.value] | sort[0]"]
    {
        assert_eq!(transformed(transform, &deepest), deepest, "{transform}");
    }
    assert_eq!(transformed(".value | [flatten(500), ([paths] | length)]", &deepest), "[[],127]");
    check_poison(&transforming(&["[.value]"]), &deepest, &["transform 1", "128 levels"]);
    for value in [nested(129), nested(100_000)] {
        check_poison(&filtering(&[".value"]), &value, &["128 levels"]);
        check_poison(&filtering(&[".value | fromjson"]), &format!("\"{value}\""), &["128 levels"]);
        assert!(outcome(&filtering(&[".topic"]), Some(value.as_bytes())) == with_data(&value));
    }
}

#[test]
fn a_loop_cannot_build_a_deep_value() {
    let loops = [
        "reduce range(.value) as $i (0; [.])",
        "reduce range(.value) as $i (0; {a: .})",
        "reduce range(.value) as $i ({}; .a = .)",
        "reduce range(.value) as $i ({}; . as $all | .a |= $all)",
        r#"reduce range(.value) as $i ({}; setpath(["a"]; .))"#,
        "reduce range(.value) as $i ([1]; to_entries)",
        "reduce range(.value) as $i ([1]; group_by(1))",
        "reduce range(.value) as $i (null; (.. | nulls) |= [.])",
        "last(limit(.value; 0 | recurse([.])))",
        "0 | until(false; [.])",
        "reduce range(.value) as $i ({}; .prev = . + {n: $i})",
        "reduce range(.value) as $i ({}; . as $all | .a |= . + $all)",
        "reduce range(.value) as $i ({}; .a += . + {})",
        "null | recurse(.a) |= 1",
        "setpath([range(.value)]; 1)",
    ];
    for text in loops {
        check_poison(&filtering(&[text]), "100000", &["128 levels"]);
    }
}

#[test]
fn long_loops_take_no_stack() {
    let loops = [
        "reduce range(.value) as $i (0; . + 1)",
        "last(foreach range(.value) as $i (0; . + 1))",
        ".value as $n | 0 | until(. == $n; . + 1)",
        ".value as $n | [0 | while(. < $n; . + 1)] | length",
        "[limit(.value; 0 | recurse(. + 1))] | length",
    ];
    for text in loops {
        assert_eq!(transformed(text, "20000"), "20000", "{text}");
    }
}

#[test]
fn an_expression_is_refused_or_fits_the_stack() {
    let forms = [
        ("(", ".", "|.)"),
        ("[", "1", "][0]"),
        ("{a:", "1", "}"),
        ("-", "1", ""),
        ("", "1", "+1"),
        ("", ".", "+."),
        ("", ".", "|."),
        (".+=(", "1", ")"),
        ("", "1", ",1"),
        ("try ", "1", ""),
        ("1 as $x|", "1", ""),
        ("first(", "1", ")"),
        ("walk(", "1", ")"),
        ("if 1 then ", "1", " end"),
        ("reduce 1 as $x(1;", "1", ")"),
        (".|=(", "1", ")"),
        ("\"\\(", "1", ")\""),
    ];
    for (before, core, after) in forms {
        let compile = |levels| {
            let (before, after) = (before.repeat(levels), after.repeat(levels));
            Expression::compile("filter", &format!("[null|{before}{core}{after}]"))
        };
        let refusal = compile(32_000 / (before.len() + after.len())).unwrap_err();
        assert!(refusal.contains("256 levels"), "{before}{after}: {refusal}");
        let deepest = Vec::from_iter(1..=256).partition_point(|levels| compile(*levels).is_ok());
        let shape = Shape { filters: vec![compile(deepest).unwrap()], ..shape(Json) };
        assert_eq!(outcome(&shape, Some(b"1")), with_data("1"), "{before}{after}");
    }
    assert!(Expression::compile("filter", &"(".repeat(32_000)).is_err());
}

#[test]
fn a_result_that_is_too_large_or_not_json_is_poison() {
    let cases = [
        (r#""x" * 2000000"#, "--max-record-bytes"),
        (r#"("x" * 1000000) as $s | [range(100000) | $s]"#, "--max-record-bytes"),
        ("[nan]", "NaN"),
        ("infinite", "infinity"),
        (".value / 0", "divide by zero"),
        ("{(1): 2}", "cannot use a number as string"),
        ("[255] | tobytes", "not UTF-8"),
    ];
    for (text, cause) in cases {
        check_poison(&transforming(&[text]), "1000000000000000", &["transform 1", cause]);
    }
    let small = Shape { max_record_bytes: 4, ..transforming(&["[.value]"]) };
    assert_eq!(outcome(&small, Some(b"12")), with_data("[12]"));
    check_poison(&small, "123", &["--max-record-bytes"]);
}
