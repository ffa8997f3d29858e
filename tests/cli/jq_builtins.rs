//! jq's functions. Unless a test says otherwise, the results are those of jq 1.8.2.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::preview::preview;

const FAILS: &str = "fails";

/// Each case is a program, and its outputs as JSON with commas between them.
#[track_caller]
fn check(cases: &[(&str, &str)]) {
    check_with(&[], cases);
}

#[track_caller]
fn check_with(flags: &[&str], cases: &[(&str, &str)]) {
    type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;
    for (program, expected) in cases {
        let transform = format!(".value | [{program}]");
        let ran = preview(&[&["--json", "--transform", &transform], flags].concat(), "{}");
        assert_eq!(ran.code, Some(0), "{program}: {ran:#?}");
        let line: Fields = serde_json::from_str(&ran.stdout).unwrap();
        assert!(!ran.stdout.contains("broke down"), "{program}: {ran:#?}");
        let outputs = line.get("body").map_or(FAILS, |body| {
            let data = serde_json::from_str::<Fields>(body.get()).unwrap()["data"].get();
            &data[1..data.len() - 1]
        });
        assert_eq!(outputs, *expected, "{program}: {ran:#?}");
    }
}

#[test]
fn entries_and_paths_come_out_as_in_jq() {
    check(&[
        (
            r#"[{Key:"env",Value:"prod"},{name:"trace",value:"t1"},{Name:"n"}] | from_entries"#,
            r#"{"env":"prod","trace":"t1","n":null}"#,
        ),
        (r#"[{key:null,Key:"a",value:false,Value:1}] | from_entries"#, r#"{"a":false}"#),
        ("[{key:1,value:2}] | from_entries", FAILS),
        (r#"{b:1,a:2} | with_entries({name:(.key + "x"),Value:.value})"#, r#"{"bx":1,"ax":2}"#),
        (
            r#"{items:[{sku:"a",n:1},{sku:"b"}],x:1} | pick(.items[1].sku), pick(.items[].sku, .y.z), pick(empty)"#,
            r#"{"items":[null,{"sku":"b"}]},{"items":[{"sku":"a"},{"sku":"b"}],"y":{"z":null}},null"#,
        ),
        ("[1,2] | pick(.[-1])", FAILS),
        (
            r#"null | setpath(["a",1]; 1, 2), setpath(["b"], []; 3)"#,
            r#"{"a":[null,1]},{"a":[null,2]},{"b":3},3"#,
        ),
        ("{} | setpath({}; 1)", FAILS),
        ("[1,[2],{}] | tostream", "[[0],1],[[1,0],2],[[1,0]],[[2],{}],[[2]]"),
        (
            "3, {a:[],b:{c:null}} | [tostream], fromstream(tostream)",
            r#"[[[],3]],3,[[["a"],[]],[["b","c"],null],[["b","c"]],[["b"]]],{"a":[],"b":{"c":null}}"#,
        ),
        (
            r#"{a:1,pin:2,z:3} | fromstream(tostream | select(.[0][-1] != "pin"))"#,
            r#"{"a":1,"z":3}"#,
        ),
        ("fromstream(1 | truncate_stream([[1,2],{a:3}] | tostream))", r#"[1,2],{"a":3}"#),
        (
            r#"{u:{n:"A"}} as $t | [{id:"u"},{id:"v"}] | JOIN($t; .id), JOIN($t; .[]; .id; add)"#,
            r#"[[{"id":"u"},{"n":"A"}],[{"id":"v"},null]],{"id":"u","n":"A"},{"id":"v"}"#,
        ),
        (
            "{a:1,b:[1,2]} | walk(if . == 1 then empty end), (.b | map_values(., 0))",
            r#"{"b":[2]},[1,2]"#,
        ),
    ]);
}

#[test]
fn arrays_come_out_as_in_jq() {
    check(&[
        ("{mon:[1,[2]],tue:3} | flatten, flatten(0), flatten(1)", "[1,2,3],[[1,[2]],3],[1,[2],3]"),
        ("[[1]] | flatten(-1)", FAILS),
        (
            r#"null | index("a"), rindex("a"), indices("a"), reverse, has("a")"#,
            "null,null,null,[],false",
        ),
        (r#""é,aaa" | indices("aa"), index(","), rindex("a"), indices("")"#, "[2,3],1,4,[]"),
        ("[1,2,1,2] | indices(1), indices([1,2]), indices([])", "[0,2],[0,2],[]"),
        ("[1] | has(0), has(-1), has(0.5), has(1)", "true,false,true,false"),
        ("{a:1} | has(0)", FAILS),
        (
            r#"{a:["xyz",1]} | contains({a:["y"]}), contains({a:[2]}), contains({b:null})"#,
            "true,false,false",
        ),
        (r#"null | contains("a")"#, FAILS),
        ("[1,1,1,3] | bsearch(1), bsearch(2), (.[:3] | bsearch(1))", "2,-4,1"),
        (
            "[limit(2; 1,2,3)], [skip(1.5; 1,2,3)], nth(1; 4,5), ([7,8] | path(limit(1; .[])))",
            "[1,2],[2,3],5,[0]",
        ),
        ("limit(-1; 1)", FAILS),
        ("nth(-1; 1)", FAILS),
        ("[], [[1,2],[3]] | transpose, [combinations]", "[],[[]],[[1,3],[2,null]],[[1,3],[2,3]]"),
    ]);
}

#[test]
fn text_comes_out_as_in_jq() {
    check(&[
        (r#"[1,null,"a",true,4 / 2] | join("-"), join(null)"#, r#""1--a-true-2","1atrue2""#),
        (r#"[[1]] | join("-")"#, FAILS),
        (
            r#"[1,null,"a\"\\\t'",4 / 2,nan] | @csv, @tsv, @sh"#,
            r#""1,,\"a\"\"\\\t'\",2,","1\t\ta\"\\\\\\t'\t2\t","1 null 'a\"\\\t'\\''' 2 null""#,
        ),
        ("[{}] | @csv", FAILS),
        ("[[]] | @sh", FAILS),
        (
            r#""<é&'>" | @html, @uri, format("base64"), @sh "x \(.)""#,
            r#""&lt;é&amp;&apos;&gt;","%3C%C3%A9%26%27%3E","PMOpJic+","x '<é&'\\''>'""#,
        ),
        (r#""a" | format("base33")"#, FAILS),
        (
            "19.5 * 100 | tostring, tojson, @text, @json, @base64, @uri",
            r#""1950","1950","1950","1950","MTk1MA==","1950""#,
        ),
        ("[nan, infinite] | tojson", r#""[null,1.7976931348623157e+308]""#),
        (
            r#""YQ", "YQ=", "YR", "b2s=\n", "/w==", "null" | @base64d"#,
            r#""a","a","a","ok","�","��""#,
        ),
        (r#""Y" | @base64d"#, FAILS),
        (r#""-_-_" | @base64d"#, FAILS),
        (r#""a%20%C3%A9+" | @urid"#, r#""a é+""#),
        (r#""100%" | @urid"#, FAILS),
        (r#""%ff" | @urid"#, FAILS),
        ("[65,233.7,-1,55296] | implode", r#""Aé��""#),
        (r#""_id_" | trimstr("_")"#, r#""id""#),
        (r#""true", false | toboolean"#, "true,false"),
        (r#"" true" | toboolean"#, FAILS),
    ]);
}

#[test]
fn numbers_come_out_as_in_jq() {
    check(&[
        (
            r#""007", "+1.50", "-.5", "5.", "100000000000000000000001" | tonumber | tostring"#,
            r#""7","1.50","-0.5","5","100000000000000000000001""#,
        ),
        (r#""1 " | tonumber"#, FAILS),
        (r#""[1]" | tonumber"#, FAILS),
        (r#"" 007 ", "\ufeff[1]" | fromjson"#, "7,[1]"),
        (r#""1 2" | fromjson"#, FAILS),
        (
            r#"-9223372036854775808, -1.10, "é山" | length | tostring"#,
            r#""9223372036854775808","1.10","2""#,
        ),
        (
            "2.5, -0.25, 1e300 | [floor, ceil, round, nearbyint] | tojson",
            r#""[2,3,3,2]","[-1,-0,-0,-0]","[1e+300,1e+300,1e+300,1e+300]""#,
        ),
        (
            r#"nan, 1e-320, 1, "a" | [isnan, isnormal]"#,
            "[true,false],[false,false],[false,true],[false,false]",
        ),
        (
            "ldexp(3; 2.7), scalbln(3; 4 / 2), scalb(3; 2), jn(1.5; 0), (1 | gamma), (-0.5, 3 | lgamma_r[1])",
            "12,12,12,0,0,-1,1",
        ),
    ]);
}

#[test]
fn dates_come_out_as_in_jq() {
    check(&[
        (
            r#"1740823200 | strftime("%c", "%x %X %r", "%s %z %Z", "%G-W%V-%u %j %U")"#,
            r#""Sat Mar  1 10:00:00 2025","03/01/25 10:00:00 10:00:00 AM","1740823200 +0000 GMT","2025-W09-6 060 08""#,
        ),
        (
            r#"1740823200 | strftime("%-d|%_m|%e|%^a|%#p|%6Y|%10A|%Ey|%L|%")"#,
            r#""1| 3| 1|SAT|am|002025|  Saturday|25|%L|%""#,
        ),
        (
            "1740823200.75, -62167219300 | gmtime",
            "[2025,2,1,10,0,0.75,6,59],[-1,11,31,23,58,20,5,364]",
        ),
        ("1740823200123 | todate, (gmtime | mktime)", r#""57134-06-29T16:02:03Z",1740823200123"#),
        (
            r#"1740823200 | gmtime | .[2] += 31 | mktime, todate, strftime("%a")"#,
            r#"1743501600,"2025-04-01T10:00:00Z","Tue""#,
        ),
        (
            "[2025], [2025,14,40,25,61,61.9] | todate",
            r#""2024-12-31T00:00:00Z","2026-04-10T02:02:01Z""#,
        ),
        ("1e18 | gmtime", FAILS),
        (r#"["2025"] | mktime"#, FAILS),
        (
            r#""2025-03-01T10:00:00Z", "2025-3-1T10:0:0+02:00" | strptime("%FT%T%z")"#,
            "[2025,2,1,10,0,0,6,59],[2025,2,1,10,0,0,6,59]",
        ),
        (
            r#""sat, 1 MARCH 25 1:02 pm CET" | strptime("%A, %d %b %y %I:%M %p %Z")"#,
            "[2025,2,1,13,2,0,6,59]",
        ),
        (r#""01/03/2025" | strptime("%d/%m/%Y") | todate"#, r#""2025-03-01T00:00:00Z""#),
        (r#""2025 060" | strptime("%Y %j")"#, "[2025,2,1,0,0,0,6,59]"),
        (r#""2025 09 6" | strptime("%Y %U %w")"#, "[2025,2,8,0,0,0,6,66]"),
        (r#""1740823200" | strptime("%s")"#, "[2025,2,1,10,0,0,6,59]"),
        (r#""10:30 sharp" | strptime("%H:%M")"#, r#"[1900,0,0,10,30,0,8,367," sharp"]"#),
        (r#""10:30sharp" | strptime("%H:%M")"#, FAILS),
        (r#""2025-13-01" | strptime("%F")"#, FAILS),
        (r#""2025-02-30T10:00:60Z" | fromdate"#, "1740909660"),
    ]);
}

#[test]
fn dates_keep_the_fractions_and_offsets_that_jq_lacks() {
    check(&[
        ("1740823200123 / 1000 | todate", r#""2025-03-01T10:00:00.123Z""#),
        ("-1.5 | todate", r#""1969-12-31T23:59:58.5Z""#),
        (r#""2025-03-01T12:00:00.5+02:00" | fromdate"#, "1740823200.5"),
        (r#"1740823200.25 | strftime("%T%.3f%:z")"#, r#""10:00:00.250+00:00""#),
        (r#""01.25", "01" | strptime("%S%.f")[5]"#, "1.25,1"),
    ]);
}

#[test]
fn what_would_grow_or_run_too_far_is_poison() {
    check_with(
        &["--max-record-bytes", "1000"],
        &[
            (r#"0 | strftime("%4000000000d") | length"#, FAILS),
            (r#"[range(10000)] | join("x" * 10000) | length"#, FAILS),
            ("[range(10000)] | contains(reverse)", FAILS),
            ("pick(.a[4000000000]) | length", FAILS),
            ("fromstream([[range(10000)], 1], [[0]]) | length", FAILS),
            ("jn(2000000000; 1)", FAILS),
            ("[1e300, 1e300, 1e300, 1e300] | mktime", FAILS),
        ],
    );
}

/// In quadratic time, these would exhaust the budget or the test's patience.
#[test]
fn everyday_functions_take_many_rows() {
    let programs = [
        "pick(.[].id)",
        "fromstream(tostream)",
        "walk(.)",
        ". as $all | reduce paths(numbers) as $at (null; setpath($at; $all | getpath($at)))",
        "del(.[].n)",
        "INDEX(.id) | with_entries(.)",
        "map([.]) | add | group_by(.id) | flatten | unique_by(.id)",
        r#"map(.id) | join(",") / ",""#,
    ];
    for program in programs {
        check(&[(&format!("[{{id: range(20000), n: 1}}] | {program} | length"), "20000")]);
    }
}

#[test]
fn the_key_of_a_single_item_is_computed() {
    check(&[
        ("[null] | sort_by(-.)", FAILS),
        ("[1] | sort_by(-.), sort_by(empty), sort_by(1, 2)", "[1],[1],[1]"),
        ("[1, 2] | sort_by(-.)", "[2,1]"),
    ]);
}
