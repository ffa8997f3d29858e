//! A target's seed inputs and dictionary, and the two ways to run it on them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use bolero::generator::bolero_generator::driver::{Options, Rng};
use bolero::{Driver, ValueGenerator, one_value_of, produce};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::guard::{self, Case};

/// Of all seeded cases, at least one in this many is accepted, and as many are refused.
const FAIR_SHARE: usize = 20;

/// In every dictionary, since most parsers find them hard.
const CHARACTERS: [&str; 13] =
    [" ", "\t", "\n", "\r\n", "\0", "\\", "\"", "'", "é", "İ", "\u{a0}", "\u{feff}", "😀"];
const NUMBERS: &str = "0 -1 +1 255 65536 2147483648 9223372036854775807 18446744073709551616 1e999";

/// What the product made of an input. A target panics where its oracle disagrees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parsed {
    Accepted,
    Refused,
    /// It was not shown to the product, because it might name a file elsewhere, or is not text.
    NotTried,
}

impl Parsed {
    pub fn of(accepted: bool) -> Self {
        if accepted { Self::Accepted } else { Self::Refused }
    }
}

pub struct Target {
    cases: usize,
    seeds: Vec<Vec<u8>>,
    words: Vec<Vec<u8>>,
}

impl Target {
    /// `cases` is for the seeded run.
    pub fn new(cases: usize, seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let seeds = seeds.into_iter().map(|seed| seed.as_ref().to_vec()).collect();
        Self { cases, seeds, words: Vec::new() }.words(CHARACTERS).words(NUMBERS.split(' '))
    }

    /// Adds to the dictionary.
    pub fn words(mut self, words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.words.extend(words.into_iter().map(|word| word.as_ref().to_vec()));
        self
    }

    pub fn run_on_text(self, oracle: impl Fn(&str) -> Parsed) {
        self.run(|input| str::from_utf8(input).map_or(Parsed::NotTried, &oracle));
    }

    pub fn run(self, oracle: impl Fn(&[u8]) -> Parsed) {
        // The count of allocated bytes is the whole process's.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let test = thread::current().name().unwrap_or_default().to_owned();
        let case = |input: &[u8]| {
            let _watch = guard::watch(Case { test: test.clone(), input: input.into() });
            catch_unwind(AssertUnwindSafe(|| oracle(input))).unwrap_or_else(|panic| {
                guard::report("panicked");
                resume_unwind(panic)
            })
        };
        if let Ok(input) = env::var("FUZZ_INPUT") {
            case(&BASE64_STANDARD.decode(input).expect("FUZZ_INPUT in base64"));
        } else if let Some(directory) = env::var_os("FUZZ_DIRECTORY") {
            self.save(Path::new(&directory));
            let case = AssertUnwindSafe(case);
            bolero::check!().with_shrink_time(Duration::ZERO).for_each(|input| _ = (*case)(input));
        } else {
            self.run_seeded(&test, case);
        }
    }

    /// Writes the seeds and the dictionary where `scripts/fuzz` has libFuzzer read them.
    fn save(&self, directory: &Path) {
        for (number, seed) in self.seeds.iter().enumerate() {
            fs::write(directory.join(format!("corpus/seed-{number}")), seed).unwrap();
        }
        let line = |word: &Vec<u8>| {
            format!("\"{}\"\n", String::from_iter(word.iter().map(|byte| format!("\\x{byte:02x}"))))
        };
        fs::write(directory.join("dictionary"), String::from_iter(self.words.iter().map(line)))
            .unwrap();
    }

    /// Under `cargo test`, `check!` takes its randomness from the system, which no seed repeats.
    fn run_seeded(&self, test: &str, case: impl Fn(&[u8]) -> Parsed) {
        let altered = (0..).map(|number| {
            let mut driver = Rng::new(StdRng::seed_from_u64(number), &Options::default());
            self.generate(&mut driver).unwrap()
        });
        let (cases, began) = (self.cases, Instant::now());
        let inputs = self.seeds.iter().cloned().chain(altered).take(cases);
        let results = Vec::from_iter(inputs.map(|input| case(&input)));
        let [accepted, refused] = [Parsed::Accepted, Parsed::Refused]
            .map(|kind| results.iter().filter(|result| **result == kind).count());
        let (took, peak) = (began.elapsed(), guard::take_peak() >> 10);
        println!(
            "{test}: {cases} cases in {took:.1?}, {accepted} accepted, {refused} refused, at most \
             {peak} KiB for one"
        );
        assert!(accepted.min(refused) > cases / FAIR_SHARE, "the fuzzer is idle");
    }
}

/// A seed input in which something else takes the place of a few bytes, since random bytes alone
/// would all be refused at once.
impl ValueGenerator for Target {
    type Output = Vec<u8>;

    fn generate<D: Driver>(&self, driver: &mut D) -> Option<Vec<u8>> {
        let span = |driver: &mut D, within: usize| {
            let start = (0..=within).generate(driver)?;
            let length = one_value_of([0, 0, 1, 1, 1, 2, 4, 16, within]).generate(driver)?;
            Some(start..within.min(start + length))
        };
        let mut input = one_value_of(&self.seeds[..]).generate(driver)?;
        for _ in 0..one_value_of([1, 1, 1, 2, 3]).generate(driver)? {
            let place = span(driver, input.len())?;
            let new = match (0..12).generate(driver)? {
                0 => Vec::new(),
                1 => vec![produce::<u8>().generate(driver)?],
                2 => vec![(b'0'..=b'z').generate(driver)?],
                3 | 4 => {
                    let other = one_value_of(&self.seeds[..]).generate(driver)?;
                    let times = one_value_of([1, 1, 1, 2, 200]).generate(driver)?;
                    other[span(driver, other.len())?].repeat(times)
                }
                // This keeps the length, which a binary format may have recorded.
                5..8 => {
                    let bit = one_value_of([1, 2, 4, 8]).generate(driver)?;
                    input[place.clone()].iter().map(|byte| byte ^ bit).collect()
                }
                _ => one_value_of(&self.words[..]).generate(driver)?,
            };
            input.splice(place, new);
            input.truncate(guard::LONGEST_INPUT);
        }
        Some(input)
    }
}
