//! Runs one target: its corpus first, and then mutants of that and of what it has accepted.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::guard::{self, Case};
use crate::mutate::mutant;

/// Of all cases, at least one in this many is accepted, and as many are refused.
const FAIR_SHARE: usize = 20;
const KEPT: usize = 256;

/// What the product made of an input. A target panics where its oracle disagrees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Accepted,
    Refused,
    /// It was not shown to the product, because it might name a file elsewhere, or is not text.
    Unfit,
}

impl Fate {
    pub fn of(accepted: bool) -> Self {
        if accepted { Self::Accepted } else { Self::Refused }
    }
}

pub struct Fuzzer {
    cases: usize,
    corpus: Vec<Vec<u8>>,
    words: Vec<Vec<u8>>,
}

fn owned(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    items.into_iter().map(|item| item.as_ref().to_vec()).collect()
}

fn variable(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} takes a whole number")))
}

impl Fuzzer {
    /// `cases` is for a run with no `FUZZ_SECONDS`.
    pub fn new(cases: usize, corpus: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self { cases, corpus: owned(corpus), words: Vec::new() }
    }

    /// Adds to the dictionary.
    pub fn words(mut self, words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.words.extend(owned(words));
        self
    }

    pub fn run_on_text(self, target: impl Fn(&str) -> Fate) {
        self.run(|input| str::from_utf8(input).map_or(Fate::Unfit, &target));
    }

    pub fn run(self, target: impl Fn(&[u8]) -> Fate) {
        // The count of allocated bytes is the whole process's.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let test = thread::current().name().unwrap_or_default().to_owned();
        let seed = variable("FUZZ_SEED").unwrap_or(0);
        let try_case = |number, input: &[u8]| {
            let _watch =
                guard::watch(Case { test: test.clone(), seed, number, input: input.into() });
            catch_unwind(AssertUnwindSafe(|| target(input))).unwrap_or_else(|panic| {
                guard::report("panicked");
                resume_unwind(panic)
            })
        };
        if let Ok(input) = env::var("FUZZ_INPUT") {
            try_case(0, &BASE64_STANDARD.decode(input).expect("FUZZ_INPUT in base64"));
            return;
        }

        let (seconds, began) = (variable("FUZZ_SECONDS"), Instant::now());
        let (rng, mut kept) = (&mut StdRng::seed_from_u64(seed), Vec::<Vec<u8>>::new());
        let (mut cases, mut accepted, mut refused) = (0, 0, 0);
        while seconds.map_or(cases < self.cases, |seconds| began.elapsed().as_secs() < seconds) {
            let input = self.corpus.get(cases).cloned().unwrap_or_else(|| {
                let from = if kept.is_empty() || rng.random() { &self.corpus } else { &kept };
                mutant(from.choose(rng).unwrap(), &self.corpus, &self.words, rng)
            });
            match try_case(cases, &input) {
                Fate::Accepted => {
                    accepted += 1;
                    if kept.len() == KEPT {
                        kept.swap_remove(rng.random_range(0..KEPT));
                    }
                    kept.push(input);
                }
                Fate::Refused => refused += 1,
                Fate::Unfit => {}
            }
            cases += 1;
        }
        let (took, peak) = (began.elapsed(), guard::take_peak() >> 10);
        println!(
            "{test}: {cases} cases in {took:.1?}, {accepted} accepted, {refused} refused, at most \
             {peak} KiB for one"
        );
        assert!(accepted.min(refused) > cases / FAIR_SHARE, "the fuzzer is idle");
    }
}
