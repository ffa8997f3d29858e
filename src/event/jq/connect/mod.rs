//! The `connect_` functions, which do what Kafka Connect's transforms do. Most are in `library.jq`,
//! and the rest is what Java does with numbers and dates.

mod dates;
mod numbers;

use jaq_json::Val;

use super::context::{Native, native};

pub const LIBRARY: &str = include_str!("library.jq");

/// The messages of the functions in Rust.
pub const PHRASES: [&str; 4] =
    [numbers::UNCASTABLE, numbers::BAD_DECIMAL, dates::NO_FORMAT, dates::BAD_FORMAT];

/// Other expressions are spared the time to compile the library.
pub fn is_used_by(code: &str) -> bool {
    code.contains("connect_")
}

pub fn natives() -> Vec<Native> {
    vec![
        native!("_is_integer", |_, value| Ok(Val::Bool(numbers::whole(&value).is_some()))),
        native!("_java_cast", |budget, value, types| {
            budget.read(&value);
            numbers::cast(&value, &types)
        }),
        native!("_decimal_of_bytes", |_, text, scale| numbers::decimal_of_bytes(&text, &scale)),
        native!("_bytes_of_decimal", |_, number, scale| numbers::bytes_of_decimal(&number, &scale)),
        native!("_java_time", |budget, value, how| {
            budget.read(&value);
            budget.read(&how);
            dates::convert(&value, &how).inspect(|result| budget.made(result))
        }),
    ]
}
