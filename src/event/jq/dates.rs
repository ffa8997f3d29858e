//! Dates and times, always in UTC, as the C library gives them to jq.

use std::iter::repeat_n;

use jaq_json::{Error, Val, ValR};
use jaq_std::ValT as _;
use jiff::Timestamp;
use jiff::civil::{DateTime, date};
use jiff::fmt::strtime;
use jiff::tz::Offset;

use super::budget::Budget;
use super::context::{Native, array, float, integer, native, string};

pub const NO_TIME: &str = "a number or an array is out of range for a time";
pub const MISMATCH: &str = "a date does not match its format";

const ISO_8601: &str = "%Y-%m-%dT%H:%M:%SZ";

/// The calendar repeats after 400 years, which is how years beyond jiff's 9999 are reached.
const CYCLE_SECONDS: i64 = 146_097 * 86_400;

pub fn natives() -> Vec<Native> {
    vec![
        native!("gmtime", |_, seconds| gmtime(&seconds)),
        native!("mktime", |_, fields| {
            array(&fields).and_then(|_| Time::of(&fields)).map(|time| integer(time.seconds))
        }),
        native!("strftime", |budget, time, format| {
            string(&format)
                .and_then(|format| Time::of(&time)?.format(format, budget))
                .map(Val::from)
        }),
        native!("strptime", |budget, text, format| strptime(&text, &format, budget)),
        native!("todateiso8601", |budget, time| to_date(&time, budget)),
        native!("fromdateiso8601", |budget, text| from_date(&text, budget)),
    ]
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
    let as_jq = strptime(text, &Val::utf8_str(ISO_8601), budget);
    as_jq.and_then(|fields| Ok(integer(Time::of(&fields)?.seconds))).or_else(|error| {
        let time: Timestamp = string(text)?.parse().map_err(|_| error)?;
        Ok(match time.subsec_microsecond() {
            0 => integer(time.as_second()),
            _ => (time.as_microsecond() as f64 / 1e6).into(),
        })
    })
}

struct Time {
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

    fn at(seconds: i64, fraction: f64) -> Result<Self, Error> {
        let microseconds = ((fraction * 1e6).round() as i32).clamp(0, 999_999);
        let moment = Timestamp::new(seconds.rem_euclid(CYCLE_SECONDS), microseconds * 1000);
        let civil = Offset::UTC.to_datetime(moment.map_err(|_| Error::str(NO_TIME))?);
        let year = i64::from(civil.year()) + seconds.div_euclid(CYCLE_SECONDS) * 400;
        i32::try_from(year).map_err(|_| Error::str(NO_TIME))?;
        Ok(Self { seconds, year, civil })
    }

    /// The month, the weekday and the day of the year count from 0.
    fn fields(&self) -> [i64; 8] {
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
            budget.step();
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
fn midnight(year: i64, month: i64, day: i64) -> i64 {
    let years = year + month.div_euclid(12) - 1970;
    let first = date(1970 + years.rem_euclid(400) as i16, month.rem_euclid(12) as i8 + 1, 1);
    let within = first.duration_since(date(1970, 1, 1)).as_secs();
    years.div_euclid(400) * CYCLE_SECONDS + within + (day - 1) * 86_400
}

/// Such as `%d`, `%-d` or `%10A`.
struct Directive<'a> {
    text: &'a str,
    flags: &'a str,
    width: usize,
    letter: char,
}

impl<'a> Directive<'a> {
    /// The first in `format`, between the text before and after it.
    fn next(format: &'a str) -> Option<(&'a str, Self, &'a str)> {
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
    fn parts(&self) -> Option<&'static str> {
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

pub const WEEKDAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";
pub const MONTHS: &str =
    "January February March April May June July August September October November December";

/// Reads a time by a format, as the GNU C library does for jq. jiff's reader won't do: it wants a
/// whole and valid date, and takes no `Z` for `%z`.
fn strptime(text: &Val, format: &Val, budget: &Budget) -> ValR {
    let (rest, format) = (string(text)?, string(format)?);
    budget.steps(rest.len() / 16 + format.len());
    let mut reader = Reader { rest, ..Reader::default() };
    let is_read = reader.read(format).is_some() && reader.rest.chars().take(1).all(is_space);
    let fields = is_read.then(|| reader.fields()).flatten();
    let mut fields = fields.ok_or_else(|| Error::str(MISMATCH))?.map(integer).to_vec();
    if reader.fraction > 0.0 {
        fields[5] = (reader.second as f64 + reader.fraction).into();
    }
    // jq gives what is left over as a last item.
    fields.extend((!reader.rest.is_empty()).then(|| reader.rest.to_owned().into()));
    Ok(Val::Arr(fields.into()))
}

fn is_space(character: char) -> bool {
    matches!(character, ' ' | '\t'..='\r')
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    year: Option<i64>,
    century: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    hour: i64,
    minute: i64,
    second: i64,
    fraction: f64,
    weekday: Option<i64>,
    day_of_year: Option<i64>,
    /// With the weekday on which weeks start.
    week: Option<(i64, i64)>,
    has_12_hours: bool,
    is_afternoon: bool,
}

impl<'a> Reader<'a> {
    fn read(&mut self, mut format: &str) -> Option<()> {
        while let Some((before, directive, after)) = Directive::next(format) {
            self.literal(before)?;
            match directive.parts() {
                Some(parts) => self.read(parts)?,
                None => self.field(&directive)?,
            }
            format = after;
        }
        self.literal(format)
    }

    /// A space in the format stands for any number of them.
    fn literal(&mut self, text: &str) -> Option<()> {
        for character in text.chars() {
            if is_space(character) {
                self.run(usize::MAX, is_space);
            } else {
                self.rest = self.rest.strip_prefix(character)?;
            }
        }
        Some(())
    }

    fn field(&mut self, directive: &Directive) -> Option<()> {
        match directive.letter {
            'Y' => self.year = Some(self.number(0, 9999)?),
            'y' => self.year = Some(1969 + (self.number(0, 99)? + 31) % 100),
            'C' => self.century = Some(self.number(0, 99)?),
            'm' => self.month = Some(self.number(1, 12)? - 1),
            'b' | 'B' | 'h' => self.month = Some(self.name(MONTHS)?),
            'd' | 'e' => self.day = Some(self.number(1, 31)?),
            'H' | 'k' => (self.hour, self.has_12_hours) = (self.number(0, 23)?, false),
            'I' | 'l' => (self.hour, self.has_12_hours) = (self.number(1, 12)? % 12, true),
            'p' | 'P' => self.is_afternoon = self.name("AM PM")? == 1,
            'M' => self.minute = self.number(0, 59)?,
            'S' => self.second = self.number(0, 61)?,
            'a' | 'A' => self.weekday = Some(self.name(WEEKDAYS)?),
            'u' => self.weekday = Some(self.number(1, 7)? % 7),
            'w' => self.weekday = Some(self.number(0, 6)?),
            'j' => self.day_of_year = Some(self.number(1, 366)? - 1),
            'U' => self.week = Some((self.number(0, 53)?, 0)),
            'W' => self.week = Some((self.number(0, 53)?, 1)),
            's' => {
                let time = Time::at(self.digits(usize::MAX)?.parse().ok()?, 0.0).ok()?;
                let [year, month, day, hour, minute, second, ..] = time.fields();
                (self.year, self.month, self.day) = (Some(year), Some(month), Some(day));
                (self.hour, self.minute, self.second) = (hour, minute, second);
            }
            // jq has no fractions. `%.f` takes the point too, and may find neither.
            'f' | 'N' => {
                if !directive.text.contains('.') || self.literal(".").is_some() {
                    self.fraction = format!("0.{}", self.digits(9)?).parse().ok()?;
                }
            }
            'n' | 't' => self.literal(" ")?,
            '%' => self.literal("%")?,
            // The rest are checked and then ignored, even the offset.
            'G' => _ = self.digits(usize::MAX)?,
            'g' => _ = self.number(0, 99)?,
            'V' => _ = self.number(0, 53)?,
            'Z' => {
                self.literal(" ")?;
                self.run(usize::MAX, |character| !is_space(character));
            }
            'z' if self.literal(" Z").is_some() => {}
            'z' => {
                self.rest = self.rest.strip_prefix(['+', '-'])?;
                self.digits(2).filter(|hours| hours.len() == 2)?;
                _ = self.literal(":");
                if self.digits(2).is_some_and(|minutes| minutes.len() < 2 || minutes > "59") {
                    return None;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn run(&mut self, most: usize, belongs: fn(char) -> bool) -> &'a str {
        let length = self.rest.chars().take(most).take_while(|c| belongs(*c)).map(char::len_utf8);
        let run;
        (run, self.rest) = self.rest.split_at(length.sum());
        run
    }

    fn digits(&mut self, most: usize) -> Option<&'a str> {
        Some(self.run(most, |character| character.is_ascii_digit())).filter(|run| !run.is_empty())
    }

    /// It stops where any further digit would make too much.
    fn number(&mut self, least: i64, most: i64) -> Option<i64> {
        self.literal(" ")?;
        let mut number: i64 = self.digits(1)?.parse().ok()?;
        for _ in 0..most.ilog10() {
            if number * 10 <= most
                && let Some(digit) = self.digits(1)
            {
                number = number * 10 + digit.parse::<i64>().ok()?;
            }
        }
        (least..=most).contains(&number).then_some(number)
    }

    /// Which of `names` comes next, in any case, whole or as three letters.
    fn name(&mut self, names: &str) -> Option<i64> {
        let forms = |(name, index): (&'_ str, i64)| {
            let is_next = |length: &usize| {
                let next = self.rest.get(..*length).zip(name.get(..*length));
                next.is_some_and(|(next, name)| next.eq_ignore_ascii_case(name))
            };
            Some((index, [name.len(), 3].into_iter().find(is_next)?))
        };
        let (index, length) = names.split(' ').zip(0..).find_map(forms)?;
        self.rest = &self.rest[length..];
        Some(index)
    }

    /// Works out what follows from the fields that were given.
    fn fields(&self) -> Option<[i64; 8]> {
        let year = match self.century {
            Some(century) => century * 100 + self.year.unwrap_or(0) % 100,
            None => self.year.unwrap_or(1900),
        };
        let on = |month, day| Time::at(midnight(year, month, day), 0.0).ok().map(|it| it.fields());
        let (mut month, mut day) = (self.month, self.day);
        let (mut weekday, mut day_of_year) = (self.weekday, self.day_of_year);
        let by_week = self.week.zip(weekday);
        if let Some(((week, start), weekday)) = by_week {
            let first = (7 + start - on(0, 1)?[6]) % 7;
            day_of_year.get_or_insert(first + (week - 1) * 7 + (7 + weekday - start) % 7);
        }
        let has_date = [self.year, self.century, month, day].iter().any(Option::is_some);
        if let Some(days) = day_of_year
            && (by_week.is_some() || has_date && weekday.is_none())
        {
            let date = on(0, days + 1).filter(|date| date[0] == year)?;
            (month, day) = (month.or(Some(date[1])), day.or(Some(date[2])));
        }
        let (month, day) = (month.unwrap_or(0), day.unwrap_or(0));
        if has_date {
            weekday.get_or_insert(on(month, day)?[6]);
            day_of_year.get_or_insert((midnight(year, month, day) - midnight(year, 0, 1)) / 86_400);
        }
        let hour = self.hour + if self.has_12_hours && self.is_afternoon { 12 } else { 0 };
        // jq marks an unknown weekday and day of the year with these.
        let (weekday, day_of_year) = (weekday.unwrap_or(8), day_of_year.unwrap_or(367));
        Some([year, month, day, hour, self.minute, self.second, weekday, day_of_year])
    }
}
