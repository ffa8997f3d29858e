//! The fuzzer itself, against targets with a planted fault.

use std::env;
use std::hint::black_box;
use std::process::Command;

use crate::guard::MOST_BYTES;
use crate::target::{Parsed, Target};

const TEST: &str = "planted::each_fault_is_found_and_its_input_replays_it";

fn descend(levels: usize) -> usize {
    if levels == 0 { 0 } else { black_box(descend(levels - 1)) + 1 }
}

fn fuzz(fault: &str) {
    Target::new(1000, ["a b c"]).words(["bad"]).run_on_text(|text| {
        match fault {
            "idle" => return Parsed::Refused,
            _ if !text.contains("bad") => {}
            "panic" => panic!("planted"),
            "memory" => drop(black_box(Vec::<u8>::with_capacity(2 * MOST_BYTES))),
            _ => _ = descend(usize::MAX),
        }
        Parsed::of(text.len() % 2 == 0)
    });
}

/// Runs this test in a process of its own, and returns what it printed as it failed.
fn failure(variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", TEST]).env_clear().envs(variables.iter().copied());
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(101), "{variables:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn each_fault_is_found_and_its_input_replays_it() {
    if let Ok(fault) = env::var("FUZZ_PLANTED") {
        return fuzz(&fault);
    }
    for (fault, words) in [("panic", "panicked"), ("memory", "much memory"), ("stack", "aborted")] {
        let said = failure(&[("FUZZ_PLANTED", fault)]);
        assert!(said.contains(&format!("{words} on this input")), "{said}");
        let input = said.split_once("FUZZ_INPUT=").unwrap().1.split(' ').next().unwrap();
        let again = failure(&[("FUZZ_PLANTED", fault), ("FUZZ_INPUT", input)]);
        assert!(
            again.contains(&format!("{words} on this input")) && again.contains(input),
            "{again}"
        );
    }
    assert!(failure(&[("FUZZ_PLANTED", "idle")]).contains("the fuzzer is idle"));
}
