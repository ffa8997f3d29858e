//! jq's functions that take a regular expression.

mod ffi;
mod patterns;

use std::borrow::Cow;
use std::iter::from_fn;
use std::ops::Range;
use std::sync::Arc;

use jaq_core::box_iter::box_once;
use jaq_core::native::{bome, v};
use jaq_core::{Ctx, Cv, ValX, ValXs};
use jaq_json::{Error, Map, Val};
use jaq_std::ValT as _;

use super::budget::Budget;
use super::context::{Jq, Native, arguments, characters, object};
use ffi::{Flags, Pattern, Searcher};
pub use patterns::{Patterns, RunPatterns};

/// What a string, and a field of an object, take besides their text.
const STRING_BYTES: usize = 64;
const FIELD_BYTES: usize = 96;

/// The last two arguments of each are the pattern and the flags.
pub fn natives() -> Vec<Native> {
    vec![
        ("regex_test", v(2), |(mut context, text)| {
            bome(Matches::new(&mut context, &text).map(|mut it| it.advance().into()))
        }),
        ("regex_match", v(2), |call| outputs(call, |it| it.next_as(Matches::described))),
        ("regex_capture", v(2), |call| outputs(call, |it| it.next_as(|it| it.named_groups()))),
        ("regex_scan", v(2), |call| outputs(call, |it| it.next_as(|it| it.scanned()))),
        ("regex_splits", v(2), |call| outputs(call, Matches::next_piece)),
        ("regex_sub", arguments("f$$"), |call| match substitute(call) {
            Ok(texts) => Box::new(texts.into_iter().map(Ok)),
            Err(exception) => box_once(Err(exception)),
        }),
        // These hide jaq's own, which know no budget. Its definitions must still find them.
        ("matches", v(2), |_| bome(Err(Error::str("jq has no matches/2")))),
        ("split_", v(2), |_| bome(Err(Error::str("jq has no split_/2")))),
        ("split_matches", v(2), |_| bome(Err(Error::str("jq has no split_matches/2")))),
    ]
}

/// Gives what `next` makes, up to its first `None`.
fn outputs<'a>(
    (mut context, text): Cv<'a, Jq>,
    next: fn(&mut Matches<'a>) -> Option<Val>,
) -> ValXs<'a, Val> {
    match Matches::new(&mut context, &text) {
        Ok(mut matches) => Box::new(from_fn(move || next(&mut matches)).map(Ok)),
        Err(error) => bome(Err(error)),
    }
}

/// As in jq, the nth result is made of the replacement's nth output for each match.
fn substitute<'a>((mut context, text): Cv<'a, Jq>) -> ValX<'a, Vec<Val>, Val> {
    let mut matches = Matches::new(&mut context, &text)?;
    let (replacement, context) = context.pop_fun();
    let budget = matches.budget;
    let mut results: Vec<Vec<u8>> = Vec::new();
    // Without named groups the replacement always has the same input, so it runs once.
    let varies = matches.pattern.names.iter().any(Option::is_some);
    let mut news: Option<Vec<Val>> = None;
    while matches.advance() {
        if varies || news.is_none() {
            let outputs = replacement.run((context.clone(), matches.named_groups()));
            let paid = outputs.inspect(|_| budget.bytes(STRING_BYTES));
            news = Some(paid.collect::<Result<_, _>>()?);
        }
        let gap = matches.gap();
        for (index, new) in news.iter().flatten().enumerate() {
            let new = if matches!(new, Val::Null) { &[] } else { new.try_as_utf8_bytes()? };
            budget.step();
            if index == results.len() {
                results.push(Vec::new());
            }
            let more = gap.len() + new.len();
            budget.text(results[index].len() + more, more);
            results[index].extend_from_slice(&matches.text.as_bytes()[gap.clone()]);
            results[index].extend_from_slice(new);
        }
    }
    if results.is_empty() {
        return Ok(vec![text]);
    }
    let rest = &matches.text.as_bytes()[matches.whole.end..];
    budget.bytes(rest.len().saturating_mul(results.len()));
    results.iter_mut().for_each(|result| result.extend_from_slice(rest));
    Ok(results.into_iter().map(Val::utf8_str).collect())
}

fn text_of(value: &Val) -> Result<Cow<'_, str>, Error> {
    let bytes = value.try_as_utf8_bytes()?;
    // The first is much the faster on valid text.
    Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from))
}

/// Goes through the matches of one pattern in one text. Places are in bytes.
struct Matches<'a> {
    budget: &'a Budget<'a>,
    searcher: Searcher<'a>,
    pattern: Arc<Pattern>,
    global: bool,
    text: String,
    /// Where the next search starts, if there is to be one.
    from: Option<usize>,
    /// The latest match, and the end of the one before it.
    whole: Range<usize>,
    previous_end: usize,
    gave_last_piece: bool,
    /// A place, and how many characters are before it.
    counted: (usize, usize),
}

impl<'a> Matches<'a> {
    fn new(context: &mut Ctx<'a, Jq>, text: &Val) -> Result<Self, Error> {
        let (letters, source) = (context.pop_var(), context.pop_var());
        let (budget, text) = (context.data().budget, text_of(text)?);
        let letters = if matches!(letters, Val::Null) { "".into() } else { text_of(&letters)? };
        budget.steps(1 + (text.len() + letters.len()) / 256);
        let flags = Flags::parse(&letters).map_err(Error::str)?;
        Ok(Self {
            budget,
            searcher: Searcher::new(budget),
            pattern: context.data().patterns.get(&text_of(&source)?, flags, budget)?,
            global: flags.global,
            text: text.into(),
            from: Some(0),
            whole: 0..0,
            previous_end: 0,
            gave_last_piece: false,
            counted: (0, 0),
        })
    }

    /// Whether there is another match.
    fn advance(&mut self) -> bool {
        let Some(from) = self.from.take() else { return false };
        if !self.searcher.find(&self.pattern, &self.text, from) {
            return false;
        }
        self.previous_end = self.whole.end;
        self.whole = self.searcher.group(0).unwrap_or(from..from);
        let end = self.whole.end.max(from);
        // After an empty match jq moves on by a byte, and so matches again inside a character.
        let next = end + usize::from(self.whole.is_empty() || end == from);
        if self.global && next <= self.text.len() {
            self.from = Some(self.text.ceil_char_boundary(next));
        }
        true
    }

    fn next_as(&mut self, make: fn(&mut Self) -> Val) -> Option<Val> {
        self.advance().then(|| make(self))
    }

    fn next_piece(&mut self) -> Option<Val> {
        if self.advance() {
            return Some(self.string(self.gap()));
        }
        let is_due = !std::mem::replace(&mut self.gave_last_piece, true);
        is_due.then(|| self.string(self.whole.end..self.text.len()))
    }

    /// What lies between the latest match and the one before it.
    fn gap(&self) -> Range<usize> {
        self.previous_end.min(self.whole.start)..self.whole.start
    }

    /// In an empty match, jq has every group that took part empty too, even one in a look-ahead.
    fn group(&self, index: usize) -> Option<Range<usize>> {
        let place = self.searcher.group(index + 1)?;
        Some(if self.whole.is_empty() { self.whole.clone() } else { place })
    }

    fn group_text(&self, index: usize) -> Val {
        self.group(index).map_or(Val::Null, |place| self.string(place))
    }

    fn string(&self, place: Range<usize>) -> Val {
        self.budget.bytes(STRING_BYTES + place.len());
        Val::utf8_str(self.text.as_bytes()[place].to_vec())
    }

    fn named_groups(&self) -> Val {
        let mut fields = Map::default();
        for (index, name) in self.pattern.names.iter().enumerate() {
            if let Some(name) = name {
                self.budget.bytes(FIELD_BYTES + name.len());
                fields.insert(Val::utf8_str(name.clone()), self.group_text(index));
            }
        }
        Val::obj(fields)
    }

    fn scanned(&self) -> Val {
        match self.pattern.names.len() {
            0 => self.string(self.whole.clone()),
            groups => {
                self.budget.bytes(groups * STRING_BYTES);
                (0..groups).map(|index| self.group_text(index)).collect()
            }
        }
    }

    /// What `match` gives, with the fields in jq's order.
    fn described(&mut self) -> Val {
        let groups = self.pattern.names.len();
        self.budget.bytes((groups + 1) * 4 * FIELD_BYTES);
        let [offset, length, string] = self.located(Some(self.whole.clone()));
        let captures = (0..groups).map(|index| {
            let place = self.group(index);
            let [offset, mut second, mut third] = self.located(place.clone());
            if place.is_none_or(|place| place.is_empty()) {
                std::mem::swap(&mut second, &mut third);
            }
            let name = self.pattern.names[index].clone().map_or(Val::Null, Val::utf8_str);
            object([offset, second, third, ("name", name)])
        });
        object([offset, length, string, ("captures", captures.collect())])
    }

    fn located(&mut self, place: Option<Range<usize>>) -> [(&'static str, Val); 3] {
        let (offset, length, string) = match place {
            None => (Val::from(-1isize), 0, Val::Null),
            Some(place) => {
                let start = self.characters_before(place.start);
                (start.into(), self.characters_before(place.end) - start, self.string(place))
            }
        };
        [("offset", offset), ("length", length.into()), ("string", string)]
    }

    /// Counts from the place that was last asked for, so that all matches together take one pass.
    fn characters_before(&mut self, place: usize) -> usize {
        let (known, count) = self.counted;
        let between = characters(&self.text.as_bytes()[known.min(place)..known.max(place)]);
        self.counted = (place, if place < known { count - between } else { count + between });
        self.counted.1
    }
}
