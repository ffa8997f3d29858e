//! Writes Avro's logical types in their readable forms.

use num_bigint::{BigInt, Sign};

use super::super::calendar::{SECONDS_PER_DAY, civil};
use super::super::input::Input;
use super::super::output::{Output, Written};
use super::plan::{Binary, Integer};
use super::sized;

/// About 2,400 digits. Turning binary into decimal digits takes more than linear time.
const MAX_DECIMAL_BYTES: usize = 1024;
/// Past this an exponent stands for the zeros.
const MAX_PLAIN_SCALE: usize = 1000;

pub(super) fn integer(out: &mut Output, meaning: Integer, count: i64) -> Written {
    let at = |digits: u8| {
        let per_second = 10_i64.pow(digits.into());
        let nanos = count.rem_euclid(per_second) * (1_000_000_000 / per_second);
        civil(count.div_euclid(per_second), i32::try_from(nanos).ok()?)
    };
    let readable = match meaning {
        Integer::Plain => None,
        Integer::Date => {
            civil(count.saturating_mul(SECONDS_PER_DAY), 0).map(|day| out.quoted(day.date()))
        }
        Integer::Time { digits } => at(digits)
            .filter(|at| at.date() == jiff::civil::date(1970, 1, 1))
            .map(|at| out.quoted(format_args!("{:.*}", digits.into(), at.time()))),
        Integer::Timestamp { digits, zone } => {
            at(digits).map(|at| out.quoted(format_args!("{at:.*}{zone}", digits.into())))
        }
    };
    readable.unwrap_or_else(|| out.value(count))
}

pub(super) fn binary(out: &mut Output, meaning: Binary, bytes: &[u8]) -> Written {
    let mut input = Input(bytes);
    match meaning {
        Binary::Plain => out.base64(bytes),
        Binary::Decimal { scale } => decimal(out, bytes, scale as i128),
        Binary::BigDecimal => {
            let (unscaled, scale) = (sized(&mut input)?, input.zigzag()?);
            if !input.0.is_empty() {
                return Err("a big-decimal has bytes after its scale".into());
            }
            decimal(out, unscaled, scale.into())
        }
        Binary::Uuid => {
            let hex = format!("{:032x}", u128::from_be_bytes(input.array()?));
            let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
            out.quoted(groups.join("-"))
        }
        Binary::Duration => {
            let mut part = || input.array().map(u32::from_le_bytes);
            let (months, days, millis) = (part()?, part()?, part()?);
            out.quoted(format_args!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000))
        }
    }
}

fn decimal(out: &mut Output, unscaled: &[u8], scale: i128) -> Written {
    if unscaled.len() > MAX_DECIMAL_BYTES {
        return Err(format!("a decimal is longer than {MAX_DECIMAL_BYTES} bytes"));
    }
    let unscaled = BigInt::from_signed_bytes_be(unscaled);
    match usize::try_from(scale) {
        Ok(0) => out.display(unscaled),
        Ok(scale @ ..=MAX_PLAIN_SCALE) => {
            let sign = if unscaled.sign() == Sign::Minus { "-" } else { "" };
            let digits = format!("{:01$}", unscaled.magnitude(), scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            out.display(format_args!("{sign}{whole}.{fraction}"))
        }
        _ => out.display(format_args!("{unscaled}e{}", -scale)),
    }
}
