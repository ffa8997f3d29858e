//! Searches with Oniguruma, the engine that jq uses, and charges the work to the budget.
//!
//! Oniguruma's own limit counts only backtracking, and `\w+@` takes quadratic time without any. So
//! each loop of a pattern is followed by a callout, which counts how far the search has moved.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::{c_int, c_ulong, c_void};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{LazyLock, Once};

use onig::{MatchParam, Regex, RegexOptions, Region, SearchOptions, Syntax};
use onig_sys as sys;

use crate::event::jq::budget::{Budget, TOO_LONG, stop};

/// The parser takes stack for each level, and a group is two or three of them.
const MAX_DEPTH: u32 = 256;

/// Work is counted in bytes that a search passes.
const WORK_PER_STEP: usize = 16;
const WORK_PER_CALLOUT: usize = 4;

/// For what no callout sees, such as a long row of alternatives.
const RETRIES: usize = 10_000_000;
const RETRIES_PER_BYTE: usize = 100;

/// Entries of the stack for backtracking that cost nothing, and the size of one.
const FREE_ENTRIES: u32 = 1 << 14;
const ENTRY_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub struct Flags {
    pub global: bool,
    options: RegexOptions,
}

impl Flags {
    pub fn parse(letters: &str) -> Result<Self, String> {
        let mut options = RegexOptions::REGEX_OPTION_CAPTURE_GROUP;
        for letter in letters.chars().filter(|letter| *letter != 'g') {
            options |= match letter {
                'i' => RegexOptions::REGEX_OPTION_IGNORECASE,
                'x' => RegexOptions::REGEX_OPTION_EXTEND,
                'n' => RegexOptions::REGEX_OPTION_FIND_NOT_EMPTY,
                'l' => RegexOptions::REGEX_OPTION_FIND_LONGEST,
                's' => RegexOptions::REGEX_OPTION_SINGLELINE,
                'm' => RegexOptions::REGEX_OPTION_MULTILINE,
                'p' => RegexOptions::REGEX_OPTION_SINGLELINE | RegexOptions::REGEX_OPTION_MULTILINE,
                _ => {
                    return Err(format!(
                        "invalid regex flag {letter}; use g, i, x, n, l, s, m or p"
                    ));
                }
            };
        }
        Ok(Self { global: letters.contains('g'), options })
    }
}

pub struct Pattern {
    source: String,
    options: RegexOptions,
    regex: Regex,
    /// One for each group, from the first.
    pub names: Vec<Option<String>>,
}

impl Pattern {
    pub fn compile(source: &str, Flags { options, .. }: Flags) -> Result<Self, String> {
        static LIMITED: Once = Once::new();
        // SAFETY: it sets a global that only the parser reads, and no parser has started.
        LIMITED.call_once(|| _ = unsafe { sys::onig_set_parse_depth_limit(MAX_DEPTH) });
        let compile = |text: &str| {
            Regex::with_options(text, options, Syntax::perl_ng())
                .map_err(|error| format!("invalid regex: {}", error.description()))
        };
        // First as it is written, so that the reason is about what the user wrote.
        let plain = compile(source)?;
        let counted = with_callouts(source, options.contains(RegexOptions::REGEX_OPTION_EXTEND));
        let regex = if counted == source { plain } else { compile(&counted)? };
        let mut names = vec![None; regex.captures_len()];
        regex.foreach_name(|name, groups| {
            groups.iter().for_each(|group| names[*group as usize - 1] = Some(name.to_owned()));
            true
        });
        Ok(Self { source: source.into(), options, regex, names })
    }

    pub fn is(&self, source: &str, flags: Flags) -> bool {
        self.options == flags.options && self.source == source
    }
}

/// Puts a callout after each quantifier or back-reference that can go far, and at the start of each
/// look-ahead.
fn with_callouts(source: &str, extended: bool) -> String {
    fn tokens(comment: &str, space: &str) -> regex::Regex {
        let escape =
            r"\\Q.*?(?:\\E|$)|\\[kg](?:<[^>]*>|'[^']*')|\\[xo]\{[0-9a-fA-F]+\}|\\c\\?.|\\.";
        let class = format!(r"\[\^?\]?(?:\[:\^?[a-z]+:\]|{escape}|[^\]])*\]");
        let note = r"\(\?#(?:\\.|[^)])*\)";
        let no_quantifier =
            format!(r"{escape}|{class}|{note}|\(\?\{{.*?\}}.?\)|\(\??[*+]{comment}");
        let further = format!(r"(?:{note}{space}{comment})*(?:[*+?]|\{{[0-9]+,?[0-9]*\}})");
        let repeat = r"[*+]|\{[0-9]+,[0-9]*\}|\{[0-9]{3,}\}|\)\{[0-9]+\}";
        let reference = r"\\[1-9][0-9]*|\\k(?:<[^>]*>|'[^']*')";
        let counted = format!(r"\(\?[=!]|(?:{repeat}|{reference})(?:{further})*");
        regex::Regex::new(&format!("(?s)({counted})|{no_quantifier}")).expect("a fixed pattern")
    }
    static PLAIN: LazyLock<regex::Regex> = LazyLock::new(|| tokens("", ""));
    static EXTENDED: LazyLock<regex::Regex> = LazyLock::new(|| tokens(r"|#[^\n]*", r"|\s"));

    let sets_x = |rest: &str| rest.trim_start_matches(['i', 'm', 's']).starts_with('x');
    let extended = extended || source.split("(?").skip(1).any(sets_x);
    let tokens = if extended { &EXTENDED } else { &PLAIN };
    let marked = tokens.replace_all(source, |token: &regex::Captures| {
        [&token[0], if token.get(1).is_some() { "(?{.})" } else { "" }].concat()
    });
    marked.into()
}

/// The state of the searches in one text.
pub struct Searcher<'a> {
    meter: Meter<'a>,
    region: Region,
    entries: u32,
}

struct Meter<'a> {
    budget: &'a Budget<'a>,
    /// Work that is less than a step, and so not charged yet.
    work: usize,
    /// The addresses where the present attempt began, and where it last called out.
    attempt: usize,
    place: usize,
    /// Why a callout ended the search. The budget unwinds, which it must not do through C.
    failure: Option<Box<dyn Any + Send>>,
}

impl<'a> Searcher<'a> {
    pub fn new(budget: &'a Budget<'a>) -> Self {
        let meter = Meter { budget, work: 0, attempt: 0, place: 0, failure: None };
        Self { meter, region: Region::new(), entries: FREE_ENTRIES }
    }

    /// Whether there is a match at or after `from`, which is where a character starts.
    pub fn find(&mut self, pattern: &Pattern, text: &str, from: usize) -> bool {
        let rest = text.len() - from;
        let retries = RETRIES + rest * RETRIES_PER_BYTE;
        // The search for the longest match never stops before the end.
        let to_the_end = pattern.options.contains(RegexOptions::REGEX_OPTION_FIND_LONGEST);
        loop {
            self.meter.charge(WORK_PER_STEP + if to_the_end { rest * WORK_PER_CALLOUT } else { 0 });
            self.meter.attempt = 0;
            let mut limits = MatchParam::default();
            limits.set_match_stack_limit(self.entries);
            // SAFETY: the search consumes `limits`, and nothing else uses the meter until it
            // returns.
            unsafe {
                let raw = limits.as_raw();
                sys::onig_set_retry_limit_in_match_of_match_param(raw, 0);
                sys::onig_set_retry_limit_in_search_of_match_param(raw, retries as c_ulong);
                sys::onig_set_progress_callout_of_match_param(raw, Some(called_out));
                sys::onig_set_callout_user_data_of_match_param(raw, (&raw mut self.meter).cast());
            }
            let (to, options) = (text.len(), SearchOptions::SEARCH_OPTION_NONE);
            let region = Some(&mut self.region);
            let found = pattern.regex.search_with_param(text, from, to, options, region, limits);
            match found {
                Ok(start) => {
                    self.meter.charge(start.unwrap_or(to).saturating_sub(from));
                    return start.is_some();
                }
                Err(error) if error.code() == sys::ONIGERR_MATCH_STACK_LIMIT_OVER => {
                    self.meter.budget.bytes(self.entries as usize * ENTRY_BYTES);
                    self.entries = self.entries.saturating_mul(2);
                }
                // Any other limit ends the run too, so that `try` cannot hide it.
                Err(_) => match self.meter.failure.take() {
                    Some(cause) => resume_unwind(cause),
                    None => stop(TOO_LONG),
                },
            }
        }
    }

    /// Where a group of the last match is, in bytes. Group 0 is the whole match.
    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        self.region.pos(number).map(|(start, end)| start.min(end)..end)
    }
}

impl Meter<'_> {
    fn charge(&mut self, work: usize) {
        let work = self.work + work;
        self.work = work % WORK_PER_STEP;
        self.budget.steps(work / WORK_PER_STEP);
    }
}

unsafe extern "C" fn called_out(arguments: *mut sys::OnigCalloutArgs, data: *mut c_void) -> c_int {
    // SAFETY: Oniguruma passes its own arguments, and the meter that `find` gave it.
    let (meter, attempt, place) = unsafe {
        (
            &mut *data.cast::<Meter>(),
            sys::onig_get_start_by_callout_args(arguments).addr(),
            sys::onig_get_current_by_callout_args(arguments).addr(),
        )
    };
    let before = if attempt == meter.attempt { meter.place } else { attempt };
    (meter.attempt, meter.place) = (attempt, place);
    let charge = || meter.charge(WORK_PER_CALLOUT + place.abs_diff(before));
    meter.failure = catch_unwind(AssertUnwindSafe(charge)).err();
    if meter.failure.is_some() { sys::ONIG_ABORT } else { 0 }
}
