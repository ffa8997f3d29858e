//! A connector's listener, as a monitoring system reads it.

use std::process::Command;

use serde_json::Value;

use super::{Launch, PATIENCE, free_port, wait_for};

/// The body of a 200 from a server on loopback.
pub fn fetch(url: &str, query: &[(&str, &str)]) -> Option<String> {
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build();
    let request = config.new_agent().get(url).query_pairs(query.iter().copied());
    request.call().ok()?.body_mut().read_to_string().ok()
}

/// An address for one connector to listen on.
pub struct Target {
    pub address: String,
}

impl Target {
    pub fn new() -> Self {
        Self { address: format!("127.0.0.1:{}", free_port()) }
    }

    pub fn serve(&self, launch: Launch) -> Launch {
        launch.args(["--listen", &self.address])
    }

    #[track_caller]
    pub fn scrape(&self) -> Scrape {
        Scrape(self.get("metrics"))
    }

    /// The first scrape in which `series`, as [`Scrape::get`] takes it, has a value that `holds`.
    #[track_caller]
    pub fn wait_series(&self, series: &str, holds: impl Fn(f64) -> bool) -> Scrape {
        wait_for(series, || Some(self.scrape()).filter(|it| it.get(series).is_some_and(&holds)))
    }

    /// The first entry of `/status` that is of this topic.
    #[track_caller]
    pub fn status_of(&self, topic: &str) -> Value {
        let status: Value = serde_json::from_str(&self.get("status")).unwrap();
        let mut partitions = status["partitions"].as_array().unwrap().iter();
        partitions.find(|partition| partition["topic"] == topic).cloned().unwrap_or_default()
    }

    /// Runs `pause` or `resume`.
    #[track_caller]
    pub fn order(&self, words: &[&str]) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"));
        command.env_clear().args(words).args(["--listen", &self.address]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    #[track_caller]
    fn get(&self, path: &str) -> String {
        wait_for(path, || fetch(&format!("http://{}/{path}", self.address), &[]))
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
