//! Makes one input from another.

use std::ops::Range;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

const LONGEST: usize = 8 << 10;

/// What troubles most parsers.
const COMMON: [&str; 13] =
    [" ", "\t", "\n", "\r\n", "\0", "\\", "\"", "'", "é", "İ", "\u{a0}", "\u{feff}", "😀"];
const NUMBERS: [&str; 9] = [
    "0",
    "-1",
    "+1",
    "255",
    "65536",
    "2147483648",
    "9223372036854775807",
    "18446744073709551616",
    "1e999",
];

pub fn mutant(parent: &[u8], corpus: &[Vec<u8>], words: &[Vec<u8>], rng: &mut StdRng) -> Vec<u8> {
    let mut input = parent.to_vec();
    for _ in 0..[1, 1, 1, 2, 2, 5][rng.random_range(0..6)] {
        let mut place = span(&input, rng);
        let new = match rng.random_range(0..18) {
            0 => vec![rng.random()],
            1 => vec![rng.random_range(b' '..=b'~')],
            2 | 3 => {
                place.end = place.end.min(place.start + 1);
                input[place.clone()].iter().map(|byte| byte ^ 1 << rng.random_range(0..7)).collect()
            }
            4 | 5 => Vec::new(),
            6 => {
                let most = rng.random_range(2..400);
                input[place.clone()].repeat(rng.random_range(2..=most))
            }
            7..=9 => {
                let other = corpus.choose(rng).unwrap();
                other[span(other, rng)].to_vec()
            }
            10..=13 if !words.is_empty() => words.choose(rng).unwrap().clone(),
            14 | 15 => {
                place = next_number(&input, place.start).unwrap_or(place);
                NUMBERS.choose(rng).unwrap().as_bytes().to_vec()
            }
            _ => COMMON.choose(rng).unwrap().as_bytes().to_vec(),
        };
        input.splice(place, new);
        input.truncate(LONGEST);
    }
    input
}

fn next_number(input: &[u8], from: usize) -> Option<Range<usize>> {
    let start = from + input[from..].iter().position(u8::is_ascii_digit)?;
    Some(start..start + input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// A point, a few bytes, a word, a line, or all the rest.
fn span(input: &[u8], rng: &mut StdRng) -> Range<usize> {
    let at = rng.random_range(0..=input.len());
    let around = |is_edge: fn(&u8) -> bool| {
        let start = input[..at].iter().rposition(is_edge).map_or(0, |edge| edge + 1);
        start..input[at..].iter().position(is_edge).map_or(input.len(), |edge| at + edge)
    };
    match rng.random_range(0..16) {
        0..5 => at..at,
        5..9 => at..input.len().min(at + rng.random_range(1..5)),
        9..13 => around(|byte| !byte.is_ascii_alphanumeric()),
        13 | 14 => around(|byte| *byte == b'\n'),
        _ => at..input.len(),
    }
}
