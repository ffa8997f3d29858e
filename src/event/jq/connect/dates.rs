//! Connect's times, and the patterns of Java's `SimpleDateFormat`, in English and in UTC.
//!
//! `strptime` and jiff can't stand in: Java lets a field run over into the next, reads `SSS` as a
//! count, ignores what follows the date, and is Julian before October 1582.

use jaq_json::{Error, Val, ValR};

use super::numbers::whole;
use crate::event::jq::context::{integer, string};
use crate::event::jq::dates::{MISMATCH, MONTHS, NO_TIME, WEEKDAYS};

pub const NO_FORMAT: &str = "a time as text needs a format";
pub const BAD_FORMAT: &str = "a date format has a letter other than y M d H k K h m s S a E z Z X";

const DAY: i64 = 86_400_000;

/// The Julian day numbers of 1 January 1970, and of the Gregorian calendar's first day.
const EPOCH: i64 = 2_440_588;
const REFORM: i64 = 2_299_161;

/// `how` has the types `from` and `to`, and may have `format` and `unit`.
pub fn convert(value: &Val, how: &Val) -> ValR {
    let option = |name: &'static str| match how {
        Val::Obj(options) => options.get(&Val::utf8_str(name)).and_then(|it| string(it).ok()),
        _ => None,
    };
    let pattern = || {
        let format = option("format").ok_or_else(|| Error::str(NO_FORMAT))?;
        pieces(format).ok_or_else(|| Error::str(BAD_FORMAT))
    };
    let (in_millis, in_a_milli) = match option("unit") {
        Some("seconds") => (1_000, 1),
        Some("microseconds") => (1, 1_000),
        Some("nanoseconds") => (1, 1_000_000),
        _ => (1, 1),
    };
    let number = || whole(value).ok_or_else(|| Error::str(NO_TIME));
    let millis = match option("from") {
        Some("string") => parse(string(value)?, &pattern()?).ok_or_else(|| Error::str(MISMATCH))?,
        Some("unix") => number()?.saturating_mul(in_millis) / in_a_milli,
        Some("Date") => number()?.saturating_mul(DAY),
        _ => number()?,
    };
    Ok(match option("to") {
        Some("string") => format(millis, &pattern()?).into(),
        Some("unix") => integer(millis.saturating_mul(in_a_milli) / in_millis),
        Some("Date") => integer(millis.div_euclid(DAY)),
        Some("Time") => integer(millis.rem_euclid(DAY)),
        _ => integer(millis),
    })
}

#[derive(Clone, Copy)]
enum Piece {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

fn pieces(format: &str) -> Option<Vec<Piece>> {
    let (mut pieces, mut is_quoted) = (Vec::new(), false);
    let mut characters = format.chars().peekable();
    while let Some(c) = characters.next() {
        if c == '\'' && characters.next_if_eq(&c).is_none() {
            is_quoted = !is_quoted;
        } else if is_quoted || !c.is_ascii_alphabetic() {
            pieces.push(Piece::Literal(c));
        } else {
            let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&c)).count();
            let is_known = "yMdHkKhmsSaEzZ".contains(c) || c == 'X' && count <= 3;
            pieces.push(is_known.then_some(Piece::Field(c, count))?);
        }
    }
    (!is_quoted).then_some(pieces)
}

/// The year, the month from 1, and the day.
fn date(days: i64) -> [i64; 3] {
    let number = days + EPOCH;
    let (centuries, rest) = if number < REFORM {
        (0, number + 32_082)
    } else {
        let centuries = (4 * (number + 32_044) + 3) / 146_097;
        (centuries, number + 32_044 - 146_097 * centuries / 4)
    };
    let years = (4 * rest + 3).div_euclid(1_461);
    let since_march = rest - (1_461 * years).div_euclid(4);
    let month = (5 * since_march + 2) / 153;
    let year = 100 * centuries + years - 4_800 + month / 10;
    [year, month + 3 - 12 * (month / 10), since_march - (153 * month + 2) / 5 + 1]
}

fn days([year, month, day]: [i64; 3]) -> i64 {
    let (year, month) = (year + 4_800 + (month - 3).div_euclid(12), (month - 3).rem_euclid(12));
    let julian = day + (153 * month + 2) / 5 + 365 * year + year.div_euclid(4) - 32_083;
    let gregorian = julian - year.div_euclid(100) + year.div_euclid(400) + 38;
    (if gregorian < REFORM { julian } else { gregorian }) - EPOCH
}

fn format(millis: i64, pieces: &[Piece]) -> String {
    let (days, time) = (millis.div_euclid(DAY), millis.rem_euclid(DAY));
    let ([year, month, day], hour) = (date(days), time / 3_600_000);
    let year = if year > 0 { year } else { 1 - year };
    let piece = |piece: &Piece| {
        let (letter, count) = match *piece {
            Piece::Literal(c) => return c.to_string(),
            Piece::Field(letter, count) => (letter, count),
        };
        let name = |names: &str, index: i64| {
            let name = names.split(' ').nth(index as usize).unwrap_or_default();
            name[..if count < 4 { 3 } else { name.len() }].to_owned()
        };
        let number = match letter {
            'M' if count >= 3 => return name(MONTHS, month - 1),
            'E' => return name(WEEKDAYS, (days + 4).rem_euclid(7)),
            'a' => return if hour < 12 { "AM" } else { "PM" }.into(),
            'z' => return if count < 4 { "UTC" } else { "Coordinated Universal Time" }.into(),
            'Z' => return "+0000".into(),
            'X' => return "Z".into(),
            'y' if count == 2 => year % 100,
            'y' => year,
            'M' => month,
            'd' => day,
            'H' => hour,
            'k' => (hour + 23) % 24 + 1,
            'K' => hour % 12,
            'h' => (hour + 11) % 12 + 1,
            'm' => time / 60_000 % 60,
            's' => time / 1_000 % 60,
            _ => time % 1_000,
        };
        "0".repeat(count.saturating_sub(number.to_string().len())) + &number.to_string()
    };
    pieces.iter().map(piece).collect()
}

fn is_number(piece: &Piece) -> bool {
    let Piece::Field(letter, count) = *piece else { return false };
    "ydHkKhmsS".contains(letter) || letter == 'M' && count < 3
}

fn parse(mut text: &str, pieces: &[Piece]) -> Option<i64> {
    let (mut date, mut time) = ([1970, 1, 1], 0);
    let (mut of_day, mut of_half_day, mut half) = (None, 0, 0);
    for (at, piece) in pieces.iter().enumerate() {
        let (letter, count) = match *piece {
            Piece::Literal(c) => {
                text = text.strip_prefix(c)?;
                continue;
            }
            Piece::Field(letter, count) => (letter, count),
        };
        let padded = text.len();
        text = text.trim_start_matches([' ', '\t']);
        if !is_number(piece) {
            match letter {
                'M' => date[1] = name(&mut text, MONTHS)? + 1,
                'E' => _ = name(&mut text, WEEKDAYS)?,
                'a' => half = name(&mut text, "AM PM")?,
                _ => time -= offset_minutes(&mut text, letter, count)? * 60_000,
            }
            continue;
        }
        // Only a number that runs into the next has a width.
        let room = match pieces.get(at + 1).is_some_and(is_number) {
            true => text.get(..count.checked_sub(padded - text.len())?)?,
            false => text,
        };
        let unsigned = room.strip_prefix('-').unwrap_or(room);
        let length = room.len() - unsigned.trim_start_matches(|c: char| c.is_ascii_digit()).len();
        let number = i64::from(room[..length].parse::<i32>().ok()?);
        text = &text[length..];
        match letter {
            // Java picks the century by the clock.
            'y' if count <= 2 && length == 2 => return None,
            'y' => date[0] = number,
            'M' => date[1] = number,
            'd' => date[2] = number,
            'H' => of_day = Some(number),
            'k' => of_day = Some(if number == 24 { 0 } else { number }),
            'K' => of_half_day = number,
            'h' => of_half_day = if number == 12 { 0 } else { number },
            _ => {
                let unit = [('m', 60_000), ('s', 1_000)].into_iter().find(|it| it.0 == letter);
                time = time.checked_add(number * unit.map_or(1, |it| it.1))?;
            }
        }
    }
    let hours = of_day.unwrap_or(of_half_day + 12 * half);
    days(date).checked_mul(DAY)?.checked_add(hours * 3_600_000)?.checked_add(time)
}

/// Which of `names` comes next, in any case, whole or as three letters.
fn name(text: &mut &str, names: &str) -> Option<i64> {
    let forms = (0..).zip(names.split(' '));
    let mut forms = forms.flat_map(|(at, name)| [(at, name), (at, name.get(..3).unwrap_or(name))]);
    let is_next =
        |name: &str| text.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
    let (index, name) = forms.find(|(_, name)| is_next(name))?;
    *text = &text[name.len()..];
    Some(index)
}

/// Of the zones that have a name, only UTC and GMT are read.
fn offset_minutes(text: &mut &str, letter: char, count: usize) -> Option<i64> {
    let mut has_colon = letter == 'X' && count == 3;
    if letter == 'X' {
        if let Some(rest) = text.strip_prefix('Z') {
            *text = rest;
            return Some(0);
        }
    } else if let Some(zone) = name(text, "UTC GMT") {
        has_colon = zone == 1 && text.starts_with(['+', '-']);
        if !has_colon {
            return Some(0);
        }
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let two_digits = |text: &str, most: u8| {
        let digits = text.get(..2).filter(|digits| !digits.starts_with('+'))?;
        digits.parse::<u8>().ok().filter(|number| *number <= most).map(i64::from)
    };
    let rest = text.strip_prefix(['+', '-'])?;
    let hours = two_digits(rest, 23)?;
    *text = &rest[2..];
    if (letter, count) == ('X', 1) {
        return Some(sign * hours * 60);
    }
    let rest = if has_colon { text.strip_prefix(':')? } else { *text };
    let minutes = two_digits(rest, 59)?;
    *text = &rest[2..];
    Some(sign * (hours * 60 + minutes))
}
