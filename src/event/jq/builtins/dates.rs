//! Dates and times, always in UTC, as the C library gives them to jq.

use std::iter::repeat_n;

use jaq_json::{Error, Val, ValR};
use jaq_std::ValT as _;
use jiff::Timestamp;
use jiff::civil::{DateTime, date};
use jiff::fmt::strtime;
use jiff::tz::Offset;

use super::super::budget::Budget;
use super::{Native, array, float, native, string, strptime};

pub const NO_TIME: &str = "a number or an array is out of range for a time";

const ISO_8601: &str = "%Y-%m-%dT%H:%M:%SZ";

/// The calendar repeats after 400 years, which is how years beyond jiff's 9999 are reached.
const CYCLE_SECONDS: i64 = 146_097 * 86_400;

pub fn natives() -> Vec<Native> {
    vec![
        native!("gmtime", |_, seconds| gmtime(&seconds)),
        native!("mktime", |_, fields| {
            array(&fields).and_then(|_| Time::of(&fields)).map(|time| integer(time.seconds))
        }),
        native!("strftime", |run, time, format| {
            string(&format)
                .and_then(|format| Time::of(&time)?.format(format, run.budget))
                .map(Val::from)
        }),
        native!("strptime", |run, text, format| strptime::parse(&text, &format, run.budget)),
        native!("todateiso8601", |run, time| to_date(&time, run.budget)),
        native!("fromdateiso8601", |run, text| from_date(&text, run.budget)),
    ]
}

pub fn integer(number: i64) -> Val {
    Val::Num(jaq_json::Num::from_integral(number))
}

fn gmtime(seconds: &Val) -> ValR {
    let seconds = float(seconds)?;
    let mut fields = Time::of(&seconds.into())?.fields().map(integer);
    if seconds.fract() != 0.0 {
        fields[5] = (float(&fields[5])? + (seconds - seconds.floor())).into();
    }
    Ok(fields.into_iter().collect())
}

/// Unlike jq, it keeps the fraction of a number.
fn to_date(time: &Val, budget: &Budget) -> ValR {
    let (time, format) = match time.as_f64() {
        Some(seconds) if seconds.is_finite() => {
            (Time::at(seconds.floor() as i64, seconds - seconds.floor())?, "%Y-%m-%dT%H:%M:%S%.fZ")
        }
        _ => (Time::of(time)?, ISO_8601),
    };
    time.format(format, budget).map(Val::from)
}

/// Unlike jq, it also takes a fraction and an offset.
fn from_date(text: &Val, budget: &Budget) -> ValR {
    let as_jq = strptime::parse(text, &Val::utf8_str(ISO_8601), budget);
    as_jq.and_then(|fields| Ok(integer(Time::of(&fields)?.seconds))).or_else(|error| {
        let time: Timestamp = string(text)?.parse().map_err(|_| error)?;
        Ok(match time.subsec_microsecond() {
            0 => integer(time.as_second()),
            _ => (time.as_microsecond() as f64 / 1e6).into(),
        })
    })
}

pub struct Time {
    seconds: i64,
    year: i64,
    /// The same moment of the cycle that starts in 1970.
    civil: DateTime,
}

impl Time {
    /// From seconds since 1970, or from an array such as `gmtime` gives.
    fn of(value: &Val) -> Result<Self, Error> {
        let number = |value| match float(value)? {
            nan if nan.is_nan() => Err(Error::str(NO_TIME)),
            number => Ok(number),
        };
        let Val::Arr(given) = value else {
            return number(value).and_then(|seconds| Self::at(seconds as i64, seconds.fract()));
        };
        let mut fields = [1900.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
        for (field, given) in fields.iter_mut().zip(given.iter()) {
            *field = number(given)?;
        }
        let [year, month, day, hour, minute, second, ..] = fields.map(|it| i64::from(it as i32));
        let seconds = midnight(year, month, day) + hour * 3600 + minute * 60 + second;
        Self::at(seconds, fields[5].fract())
    }

    pub fn at(seconds: i64, fraction: f64) -> Result<Self, Error> {
        let microseconds = ((fraction * 1e6).round() as i32).clamp(0, 999_999);
        let moment = Timestamp::new(seconds.rem_euclid(CYCLE_SECONDS), microseconds * 1000);
        let civil = Offset::UTC.to_datetime(moment.map_err(|_| Error::str(NO_TIME))?);
        let year = i64::from(civil.year()) + seconds.div_euclid(CYCLE_SECONDS) * 400;
        i32::try_from(year).map_err(|_| Error::str(NO_TIME))?;
        Ok(Self { seconds, year, civil })
    }

    /// The month, the weekday and the day of the year count from 0.
    pub fn fields(&self) -> [i64; 8] {
        let civil = self.civil;
        [
            self.year,
            (civil.month() - 1).into(),
            civil.day().into(),
            civil.hour().into(),
            civil.minute().into(),
            civil.second().into(),
            civil.weekday().to_sunday_zero_offset().into(),
            (civil.day_of_year() - 1).into(),
        ]
    }

    fn format(&self, mut format: &str, budget: &Budget) -> Result<String, Error> {
        let mut text = String::new();
        budget.bytes(format.len());
        while let Some((before, directive, after)) = Directive::next(format) {
            let piece = self.piece(&directive, budget)?;
            budget.steps(1);
            let more = piece.len().max(directive.width);
            budget.text(text.len() + more, more);
            text += before;
            directive.write(&piece, &mut text);
            format = after;
        }
        Ok(text + format)
    }

    fn piece(&self, directive: &Directive, budget: &Budget) -> Result<String, Error> {
        if let Some(parts) = directive.parts() {
            return self.format(parts, budget);
        }
        let by_jiff = |format: &str| strtime::format(format, self.civil).unwrap_or_default();
        Ok(match directive.letter {
            'Y' => self.year.to_string(),
            'C' => self.year.div_euclid(100).to_string(),
            'G' => {
                let ahead = self.civil.iso_week_date().year() - self.civil.year();
                (self.year + i64::from(ahead)).to_string()
            }
            'y' => format!("{:02}", self.year.rem_euclid(100)),
            'g' => format!("{:02}", self.civil.iso_week_date().year() % 100),
            's' => self.seconds.to_string(),
            'Z' => "GMT".into(),
            'z' if directive.text.contains(':') => "+00:00".into(),
            'z' => "+0000".into(),
            'f' | 'N' => by_jiff(directive.text),
            letter if "aAbBdehHIjklmMnpPStuUVwW%".contains(letter) => {
                by_jiff(&format!("%{letter}"))
            }
            _ => directive.text.into(),
        })
    }
}

/// In seconds since 1970. A month or a day that is out of range runs on into the next.
pub fn midnight(year: i64, month: i64, day: i64) -> i64 {
    let years = year + month.div_euclid(12) - 1970;
    let first = date(1970 + years.rem_euclid(400) as i16, month.rem_euclid(12) as i8 + 1, 1);
    let within = first.duration_since(date(1970, 1, 1)).as_secs();
    years.div_euclid(400) * CYCLE_SECONDS + within + (day - 1) * 86_400
}

/// Such as `%d`, `%-d` or `%10A`.
pub struct Directive<'a> {
    pub text: &'a str,
    flags: &'a str,
    width: usize,
    pub letter: char,
}

impl<'a> Directive<'a> {
    /// The first in `format`, between the text before and after it.
    pub fn next(format: &'a str) -> Option<(&'a str, Self, &'a str)> {
        let (before, start) = format.split_at(format.find('%')?);
        let unflagged = start[1..].trim_start_matches(['_', '-', '0', '^', '#']);
        let rest =
            unflagged.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == ':');
        let mut after = rest.strip_prefix(['E', 'O']).unwrap_or(rest).chars();
        let letter = after.next().map(|letter| match rest.chars().next() {
            // These ask for a locale's other form, which not every letter has.
            Some('E') if !"cCnpPrRstTuxXyYzZ%".contains(letter) => 'E',
            Some('O') if "aAcDFxXY".contains(letter) => 'O',
            _ => letter,
        })?;
        let up_to = |from: &'a str, rest: &str| &from[..from.len() - rest.len()];
        let (text, flags) = (up_to(start, after.as_str()), up_to(start, unflagged));
        let width = up_to(unflagged, rest).parse::<u32>().unwrap_or(0) as usize;
        Some((before, Self { text, flags, width, letter }, after.as_str()))
    }

    /// What it is short for.
    pub fn parts(&self) -> Option<&'static str> {
        Some(match self.letter {
            'c' => "%a %b %e %H:%M:%S %Y",
            'D' | 'x' => "%m/%d/%y",
            'F' => "%Y-%m-%d",
            'r' => "%I:%M:%S %p",
            'R' => "%H:%M",
            'T' | 'X' => "%H:%M:%S",
            _ => return None,
        })
    }

    /// Applies the flags and the width to what the letter alone gives.
    fn write(&self, piece: &str, text: &mut String) {
        let is_number = "CdegGHIjklmMSuUVwWyY".contains(self.letter);
        let usual = if is_number && !"ekl".contains(self.letter) { '0' } else { ' ' };
        let padding = self.flags.chars().rfind(|flag| "_-0".contains(*flag)).unwrap_or(usual);
        let bare = match piece.trim_start_matches(['0', ' ']) {
            _ if !is_number => piece,
            "" => "0",
            digits => digits,
        };
        let width = if padding == '-' { self.width } else { self.width.max(piece.len()) };
        text.extend(repeat_n(
            if padding == '0' { '0' } else { ' ' },
            width.saturating_sub(bare.len()),
        ));
        let swaps = self.flags.contains('#');
        *text += &match self.letter {
            'p' | 'Z' if swaps => bare.to_ascii_lowercase(),
            'a' | 'A' | 'b' | 'B' | 'h' if swaps => bare.to_ascii_uppercase(),
            letter if letter != 'P' && self.flags.contains('^') => bare.to_ascii_uppercase(),
            _ => bare.into(),
        };
    }
}
