//! The figures of every round, as they are kept on disk.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Metric {
    Rate,
    /// Far above `Rate`, it shows that a program was still warming up.
    LateRate,
    P50,
    P99,
    Cpu,
    IdleCpu,
    Memory,
    First,
    Time,
    Compression,
    Repeats,
}

impl Metric {
    /// Its name, and the unit that follows a figure.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Rate => ("rate", "/s"),
            Self::LateRate => ("rate, last quarter", "/s"),
            Self::P50 => ("p50 latency", " ms"),
            Self::P99 => ("p99 latency", " ms"),
            Self::Cpu => ("CPU a record", " µs"),
            Self::IdleCpu => ("share of a core", "%"),
            Self::Memory => ("peak memory", " MB"),
            Self::First => ("first record", " ms"),
            Self::Time => ("whole run", " s"),
            Self::Compression => ("compression", "×"),
            Self::Repeats => ("repeated requests", ""),
        }
    }

    pub fn show(self, value: f64) -> String {
        figure(value) + self.words().1
    }
}

/// Three digits, or a whole number in groups of three.
pub fn figure(value: f64) -> String {
    match value {
        1000.0.. => {
            let whole = value.round() as u64;
            format!("{},{:03}", whole / 1000, whole % 1000)
        }
        _ if value >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub type Sample = BTreeMap<Metric, f64>;
/// One work's rounds, by the label of the run.
pub type Measured = BTreeMap<String, Vec<Sample>>;

pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

pub fn spread(measured: &Measured, run: &str, metric: Metric) -> Option<Spread> {
    let mut values: Vec<f64> =
        measured.get(run)?.iter().filter_map(|sample| sample.get(&metric).copied()).collect();
    values.sort_by(f64::total_cmp);
    let (least, most) = (*values.first()?, *values.last()?);
    let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
    Some(Spread { median, least, most })
}

#[derive(Default, Deserialize, Serialize)]
pub struct Results {
    pub works: BTreeMap<String, Measured>,
}

impl Results {
    pub fn load(file: &Path) -> Result<Self> {
        let loaded = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        Ok(loaded.map_err(|error| format!("{}: {error}", file.display()))?)
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        Ok(fs::write(file, serde_json::to_string_pretty(self)? + "\n")?)
    }
}
