//! Reads a time by a format, as the GNU C library does for jq.
//!
//! jiff's reader won't do: it wants a whole and valid date, and takes no `Z` for `%z`.

use jaq_json::{Error, Val, ValR};

use super::super::budget::Budget;
use super::dates::{Directive, Time, integer, midnight};
use super::string;

pub const MISMATCH: &str = "a date does not match its format";

const WEEKDAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";
const MONTHS: &str =
    "January February March April May June July August September October November December";

pub fn parse(text: &Val, format: &Val, budget: &Budget) -> ValR {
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
