//! A connector's listener, as a monitoring system reads it.

use super::{Operator, PATIENCE, wait_for};

/// The body of a 200 from a server on loopback.
pub fn fetch(url: &str, query: &[(&str, &str)]) -> Option<String> {
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build();
    let request = config.new_agent().get(url).query_pairs(query.iter().copied());
    request.call().ok()?.body_mut().read_to_string().ok()
}

impl Operator {
    #[track_caller]
    pub fn scrape(&self) -> Scrape {
        let (status, text) = self.ask("GET /metrics", &[]);
        assert_eq!(status, 200, "{text}");
        Scrape(text)
    }

    /// The first scrape in which `series`, as [`Scrape::get`] takes it, has a value that `holds`.
    #[track_caller]
    pub fn wait_series(&self, series: &str, holds: impl Fn(f64) -> bool) -> Scrape {
        wait_for(series, || Some(self.scrape()).filter(|it| it.get(series).is_some_and(&holds)))
    }
}

/// The text of `/metrics`.
pub struct Scrape(pub String);

impl Scrape {
    /// The sum of the series that match, if any does. `lag partition=0` matches each series named
    /// `duraton_kafka_lag` that has this label.
    pub fn get(&self, series: &str) -> Option<f64> {
        let mut words = series.split(' ');
        let name = format!("duraton_kafka_{}", words.next().unwrap());
        let wanted: Vec<_> = words.map(|label| label.replace('=', "=\"") + "\"").collect();
        let value = |line: &str| {
            let (head, value) = line.rsplit_once(' ')?;
            let parts: Vec<_> = head.split(['{', ',', '}']).collect();
            let matches = parts[0] == name && wanted.iter().all(|it| parts.contains(&it.as_str()));
            matches.then(|| value.parse::<f64>().unwrap())
        };
        self.0.lines().filter_map(value).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn expect(&self, values: &[(&str, u32)]) {
        for (series, value) in values {
            assert_eq!(self.get(series), Some(f64::from(*value)), "{series} in\n{}", self.0);
        }
    }
}
