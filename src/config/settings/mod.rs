//! Every setting, defined once. The parser, the environment, the config file, the help, the
//! completions and the manual all read this table, in this order.

use std::sync::LazyLock;

use super::Setting;

macro_rules! settings {
    ($($name:ident { $($field:ident: $value:expr,)* })*) => {
        $(pub static $name: Setting = Setting { $($field: $value,)* ..Setting::PLAIN };)*
        pub(super) static PART: &[&Setting] = &[$(&$name),*];
    };
}

macro_rules! parts {
    ($($part:ident),*) => {
        $(pub use $part::*;)*
        pub static ALL: LazyLock<Vec<&Setting>> = LazyLock::new(|| [$($part::PART),*].concat());
    };
}

mod admin;
mod delivery;
mod duraton;
mod events;
mod file;
mod kafka;
mod logs;
mod registry;
mod speed;

parts!(file, kafka, duraton, events, registry, delivery, speed, admin, logs);
