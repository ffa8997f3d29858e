//! Expressions, templates, and the budget that they run within.

use duraton_kafka::config::settings::MAX_RECORD_BYTES;
use duraton_kafka::event::{Expression, Outcome, Shape, Template};
use serde_json::Value;

use super::json::data;
use super::setup::{SECRET, config, event};
use crate::target::{Parsed, Target};

const VALUES: [&str; 3] = [
    r#"{"id":"Zq8Xw3Vk7","n":7,"items":[{"sku":"Zq8Xw3Vk7","n":2.50},null,[1]],"Zq8Xw3Vk7":{}}"#,
    r#"["Zq8Xw3Vk7",-3,true]"#,
    r#""Zq8Xw3Vk7""#,
];
const WORDS: &str = r#"| , ( ) [] ? . .. // + * - % = |= += //= # \( value key headers items id
    $original null empty error 1. 007 [1:] [-9] ,. |keys |tojson |tonumber |tostring |length |add
    |ascii_downcase |@base64d |@csv |@sh |@uri |implode |explode |sort |unique |min |floor |tobytes
    |fromdate |todate |gmtime |mktime |from_entries |[paths] |first |not |abs |.[.] |has(.) |-(.)
    |test(.) |split(.) |ltrimstr(.) |getpath(.) |strftime(.) |strptime(.) |{(.):.} |contains(.)
    |del(.[]) |path(.) |walk(.) |error(.) |{value} |try(.a)catch. |isempty(.[]) |limit(1;.[])
    |repeat(.) |recurse([.]) |range(1e18) |until(false;.+.) |.[1e9]=. |.[0.5:] *1e9 /0"#;

fn base() -> Shape {
    config(&[(&MAX_RECORD_BYTES, "4KiB")]).routes[0].clone().shape
}

/// `None` for poison, whose reason holds nothing of the record.
fn sound(outcome: Outcome) -> Option<Outcome> {
    let Outcome::Poison(why) = outcome else { return Some(outcome) };
    assert!(!why.contains(SECRET) && why.len() <= 1024, "{why}");
    None
}

/// Only the fields that an expression seems to read are decoded. To give it all changes nothing.
#[test]
fn expressions() {
    let corpus = [
        "{id: .value.id, key, at: (.timestamp / 1000 | todate), n: 1.5e3}",
        "select(.headers.source == \"web\") | .value | del(.items[0], .id)",
        ".value.items[1:] |= map(. // 0) | .value.n += .offset | .value",
        "def f(g): [g]; .topic as $t | f(.value[]?, $t) | join(\"-\")",
        "if .partition > 1 then \"\\(.key):\\(.value[0])\" else $original end",
        "try error(.value) catch (.id * 2)",
        "reduce .value[] as $x ({}; .[$x | type] += 1) | to_entries",
        ".value",
        ".value[]? | scalars",
        "[.value | .. | strings][0]",
        "label $out | foreach (.key, .offset) as $x (0; $x; ., break $out)",
        ". as {value: [$first], $topic} | [$first, $topic]",
        "del(.key) | .a.b[2] = -0 | keys",
    ];
    let base = base();
    Target::new(120, corpus).words(WORDS.split_whitespace()).run_on_text(|text| {
        let compile = |text: &str| Expression::compile("transform", text);
        let Ok(expression) = compile(text) else { return Parsed::Refused };
        let eager = compile(&format!("[.][0] | ({text}\n\n)"));
        let [lazy, eager] = [Some(expression), eager.ok()]
            .map(|found| Some(Shape { transforms: vec![found?], ..base.clone() }));
        for value in VALUES {
            let body = |shape: &Shape| match sound(event(shape, value.as_bytes()))? {
                Outcome::Deliver(body) => Some(data(&body).map(String::from)),
                _ => Some(None),
            };
            let sent = body(lazy.as_ref().unwrap());
            assert!(sent.iter().flatten().all(|data| data.len() <= base.max_record_bytes));
            // The wrapping may take it past the limit of levels.
            eager.iter().for_each(|eager| assert_eq!(body(eager), sent, "on {value}"));
        }
        Parsed::Accepted
    });
}

/// With no quote or backslash outside its placeholders, a template means what a string of jq does.
#[test]
fn templates() {
    let corpus = [
        r"order.\(.value.n)",
        r#"\(.topic)-\(.value.x // ")") é"#,
        r#"a\(("\(.key)" | ascii_upcase))b\(.value | length)"#,
        "\\(.offset # )\n)()",
        r#"no "placeholder" \n here"#,
    ];
    let base = base();
    Target::new(80, corpus).words(WORDS.split_whitespace()).run_on_text(|text| {
        // Each placeholder is a program of its own, and a string of jq takes only so many.
        if text.matches("\\(").count() > 20 {
            return Parsed::NotTried;
        }
        let Ok(template) = Template::compile("the name", text) else { return Parsed::Refused };
        let is_plain = template.fixed().inspect(|fixed| assert_eq!(*fixed, text)).is_some();
        let named = Shape { event_name: Some(template), ..base.clone() };
        let Some(Outcome::Deliver(body)) = sound(event(&named, VALUES[0].as_bytes())) else {
            return Parsed::Accepted;
        };
        let name = serde_json::from_slice::<Value>(&body).unwrap()["name"].take();
        if is_plain {
            assert_eq!(name, text);
        } else if !text.replace("\\(", "").contains(['\\', '"']) {
            let string = Expression::compile("transform", &format!("\"{text}\"")).unwrap();
            let shape = Shape { transforms: vec![string], ..base.clone() };
            let Outcome::Deliver(body) = event(&shape, VALUES[0].as_bytes()) else { panic!() };
            assert_eq!(serde_json::from_str::<Value>(data(&body).unwrap()).unwrap(), name);
        }
        Parsed::Accepted
    });
}

/// Each byte picks a step, and the steps are repeated 400 times. No value may get that deep.
#[test]
fn depth_guards() {
    const STEPS: [&str; 22] = [
        "[.]",
        "{a: .}",
        "first(.[]?) // .",
        "[.] | .[0]",
        ". as $x | {} | .a = $x",
        ". as $x | null | .[0] |= $x",
        ". as $x | {} | .a //= $x",
        ". as $x | [] | setpath([0, 0]; $x)",
        "to_entries? // .",
        "with_entries(.value |= [.])? // .",
        "map([.])? // .",
        "map_values({a: .})? // .",
        "group_by(1)? // .",
        "transpose? // .",
        "flatten(1)? // .",
        "first(combinations)? // .",
        "INDEX(.; 1)",
        "{a: .} * {b: 1}",
        "try error([.]) catch .",
        "pick(.[0])? // .",
        "tojson | fromjson",
        ".",
    ];
    let base = base();
    let corpus = (0..STEPS.len() as u8).map(|step| [step]);
    Target::new(30, corpus).run(|input| {
        let steps = input.iter().take(3).map(|byte| STEPS[usize::from(*byte) % STEPS.len()]);
        let text = format!(
            "reduce range(400) as $i (.value; .{}) \
             | reduce limit(400; recurse(first(.[]?))) as $inner (0; . + 1)",
            String::from_iter(steps.map(|step| format!(" | ({step})")))
        );
        let transforms = vec![Expression::compile("transform", &text).unwrap()];
        match event(&Shape { transforms, ..base.clone() }, b"[[1]]") {
            Outcome::Deliver(body) => assert!(data(&body).unwrap().parse::<u32>().unwrap() < 300),
            _ => return Parsed::Refused,
        }
        Parsed::Accepted
    });
}
