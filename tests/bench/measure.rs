//! Runs one program once, under one load.

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::authority::Authority;
use crate::broker::Broker;
use crate::endpoint::{ACCEPTED, Endpoint, Manner, REFUSED, UNAVAILABLE};
use crate::process::Process;
use crate::records::{Form, Topic};
use crate::results::{Metric, Sample};
use crate::scraper::Scraper;
use crate::tally::Tally;
use crate::works::{Load, Program, Run, Work};
use crate::{Result, bare, distance, orders, unique};

/// A run fails once no new record has come for this long.
const PATIENCE: Duration = Duration::from_secs(45);
const PACE: Duration = Duration::from_millis(1);

pub struct Stage {
    broker: Broker,
    scratch: PathBuf,
    binary: PathBuf,
    flags: Vec<String>,
    authority: Authority,
}

impl Stage {
    pub fn new(broker: Broker, scratch: &Path, binary: PathBuf, flags: Vec<String>) -> Self {
        Self { broker, scratch: scratch.into(), binary, flags, authority: Authority::new() }
    }

    pub fn prepare(&self, work: &Work, run: &Run) -> Result<()> {
        if work.load == Load::Paced || run.comes_late || matches!(run.program, Program::Bare(_)) {
            return Ok(());
        }
        run.beside.iter().try_for_each(|other| self.broker.fill(*other, &other.name()))?;
        self.broker.fill(run.topic, &run.topic.name())
    }

    pub fn measure(&self, work: &Work, run: &Run) -> Result<Sample> {
        let mut name = run.topic.name();
        if work.load == Load::Paced {
            // The run adds to its topic, so it cannot share one.
            name = unique("bench-paced");
            self.broker.fill(run.topic, &name)?;
        } else if run.comes_late {
            name = unique("bench-late");
            self.broker.create(&Topic::new(1, 0), &format!("{name}-first"))?;
        }
        let records = run.first.unwrap_or(run.topic.records) + run.paced;
        let tally =
            Arc::new(Tally::new(run.topic, &name, records, self.stride(run), run.has_stuck_key));
        let endpoint = Endpoint::start(Manner {
            answer: match work.load {
                Load::Stall => UNAVAILABLE,
                _ if run.is_refused => REFUSED,
                _ => ACCEPTED,
            },
            delay: work.delay,
            tls: work.https.then(|| {
                let mut config = self.authority.server("127.0.0.1");
                // Every client then gets the same cipher, AES-256-GCM.
                config.ignore_client_order = true;
                Arc::new(config)
            }),
            tally: tally.clone(),
        })?;
        let mut command = self.command(work, run, &name, endpoint.address, records)?;
        let scraper = run.scraped.then(Scraper::start).transpose()?;
        if let Some(scraper) = &scraper {
            command.args(["--listen", &scraper.address.to_string()]);
        }
        let start = Instant::now();
        let process = Process::start(&mut command, &self.scratch.join("program.log"))?;
        let mut trial = Trial { process, tally, start, sample: Sample::new() };
        if run.comes_late {
            trial.wait_for_log("assigned")?;
            self.broker.fill(run.topic, &name)?;
        }
        let stuck = if run.has_stuck_key { records.div_ceil(run.topic.keys()) } else { 0 };
        match work.load {
            Load::Drain => trial.drain(records - stuck)?,
            Load::Paced => trial.paced(&self.broker, run, &name)?,
            Load::Stall => trial.stall(run.topic.busy)?,
            Load::Idle => trial.idle(records)?,
        }
        scraper.map(Scraper::finish).transpose()?;
        let mut sample = trial.finish()?;
        if work.load == Load::Paced || run.comes_late {
            self.broker.delete(&name)?;
        } else if run.topic.zstd {
            sample.insert(Metric::Compression, self.broker.compression(&run.topic)?);
        }
        Ok(sample)
    }

    /// The order that the program promises, as `Tally` takes it.
    fn stride(&self, run: &Run) -> Option<usize> {
        let flags = format!("{} {}", run.flags.join(" "), self.flags.join(" ")).replace('=', " ");
        match run.program {
            Program::Bare(loops) => Some(loops),
            Program::ParallelConsumer => Some(run.topic.keys()),
            Program::Connector if flags.contains("--ordering none") => None,
            Program::Connector if flags.contains("--concurrency") => Some(run.topic.keys()),
            Program::Connector | Program::Camel | Program::Connect => Some(run.topic.busy),
        }
    }

    fn command(
        &self,
        work: &Work,
        run: &Run,
        topic: &str,
        address: SocketAddr,
        records: usize,
    ) -> Result<Command> {
        let url = format!("{}://{address}/events", if work.https { "https" } else { "http" });
        let brokers = &match run.distance {
            0 => self.broker.address.clone(),
            millis => distance::start(&self.broker.address, Duration::from_millis(millis))?,
        };
        let group = &unique("bench");
        let authority = work.https.then(|| self.authority.file());
        let peer = |class: &str, width: usize| -> Result<Command> {
            let peers = env::var("BENCH_PEERS").map_err(|_| "start this through scripts/bench")?;
            let mut java = Command::new("java");
            java.args(run.heap.map(|megabytes| format!("-Xmx{megabytes}m")));
            java.args(env::var("BENCH_JVM_FLAGS").unwrap_or_default().split_whitespace());
            if work.https {
                java.arg(format!("-Djavax.net.ssl.trustStore={}", self.trust_store()?.display()));
                java.arg("-Djavax.net.ssl.trustStorePassword=public");
            }
            java.arg(format!("-Djava.io.tmpdir={}", self.scratch.display()));
            java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
            java.arg("-cp").arg(format!("{peers}/{0}:{peers}/{0}/*", run.program.name()));
            java.args([class, brokers, group, topic, &url, &width.to_string()]);
            Ok(java)
        };
        match run.program {
            Program::Camel => peer("peers.Camel", run.topic.partitions),
            Program::Connect => peer("peers.Connect", run.topic.partitions),
            Program::ParallelConsumer => peer("peers.ParallelConsumer", 64),
            Program::Bare(loops) => {
                let orders = bare::Orders { address, authority, loops, topic: run.topic, records };
                let mut command = Command::new(env::current_exe()?);
                command.env(bare::ORDERS, serde_json::to_string(&orders)?);
                Ok(command)
            }
            Program::Connector => {
                let mut command = Command::new(&self.binary);
                for (name, _) in env::vars_os() {
                    let text = name.to_string_lossy().to_uppercase();
                    if text.starts_with("DURATON_") || text.ends_with("_PROXY") {
                        command.env_remove(name);
                    }
                }
                command.args(["-b", brokers, "-G", group, "--url", &url]);
                if run.comes_late {
                    // Long enough for the topic to be filled before it is found.
                    command.args([
                        "--topic-pattern",
                        &format!("{topic}.*"),
                        "--topic-refresh",
                        "8s",
                    ]);
                } else if run.topic.is_spread {
                    let names = (0..run.topic.busy).map(|index| run.topic.place(topic, index).0);
                    let settings = match run.has_routes {
                        true => {
                            json!({"routes": Vec::from_iter(names.map(|it| json!({"name": it, "topics": it})))})
                        }
                        false => json!({"topics": Vec::from_iter(names)}),
                    };
                    let file = self.scratch.join("routes.yaml");
                    std::fs::write(&file, json!({"duraton": settings}).to_string())?;
                    command.arg("-c").arg(file);
                } else {
                    command.args(["-t", topic]);
                }
                command.args(run.beside.iter().flat_map(|other| ["-t".into(), other.name()]));
                if run.is_refused {
                    let poison = unique("bench-poison");
                    self.broker.create(&Topic::new(1, 0), &poison)?;
                    command.args(["--poison-topic", &poison]);
                }
                if let Some(file) = authority {
                    command.arg("--ca-file").arg(file);
                }
                if run.topic.form == Form::AvroOrder {
                    command.args(["--schema-registry", &format!("http://{}", orders::registry())]);
                }
                command.args(run.flags).args(&self.flags);
                Ok(command)
            }
        }
    }

    fn trust_store(&self) -> Result<PathBuf> {
        let store = self.scratch.join("trust.p12");
        if !store.exists() {
            let mut keytool = Command::new("keytool");
            keytool.args(["-importcert", "-noprompt", "-storepass", "public", "-keystore"]);
            let output = keytool.arg(&store).arg("-file").arg(self.authority.file()).output()?;
            if !output.status.success() {
                return Err(format!("keytool: {}", String::from_utf8_lossy(&output.stdout)).into());
            }
        }
        Ok(store)
    }
}

struct Trial {
    process: Process,
    tally: Arc<Tally>,
    start: Instant,
    sample: Sample,
}

impl Trial {
    fn wait_for(&mut self, records: usize) -> Result<()> {
        let (mut seen, mut since) = (0, Instant::now());
        loop {
            let count = self.tally.count();
            if let Some(fault) = self.tally.fault() {
                return Err(self.process.blame(fault).into());
            }
            self.process.ensure_running()?;
            if count >= records {
                return Ok(());
            } else if count > seen {
                (seen, since) = (count, Instant::now());
            } else if since.elapsed() > PATIENCE {
                return Err(self
                    .process
                    .blame(&format!("{count} of {records} records came"))
                    .into());
            }
            self.tally.news.recv_timeout(Duration::from_millis(200)).ok();
        }
    }

    fn wait_for_log(&mut self, word: &str) -> Result<()> {
        while !self.process.log().contains(word) {
            self.process.ensure_running()?;
            if self.start.elapsed() > PATIENCE {
                return Err(self.process.blame(&format!("it never logged {word}")).into());
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn note_cpu(&mut self, before: Duration, records: usize) -> Result<()> {
        let spent = self.process.cpu()? - before;
        self.sample.insert(Metric::Cpu, spent.as_secs_f64() * 1e6 / records.max(1) as f64);
        Ok(())
    }

    fn drain(&mut self, records: usize) -> Result<()> {
        self.wait_for(records / 2)?;
        let (cpu, count) = (self.process.cpu()?, self.tally.count());
        self.wait_for(records)?;
        self.note_cpu(cpu, records - count)?;
        let mut times = self.tally.arrivals();
        times.sort();
        let last = times[records - 1];
        let rate = |tail: usize| tail as f64 / (last - times[records - 1 - tail]).as_secs_f64();
        self.sample.extend([
            (Metric::Rate, rate(records / 2)),
            (Metric::LateRate, rate(records / 4)),
            (Metric::Time, (last - self.start).as_secs_f64()),
        ]);
        Ok(())
    }

    fn paced(&mut self, broker: &Broker, run: &Run, name: &str) -> Result<()> {
        let backlog = run.topic.records;
        let writer = broker.writer(run.topic, name, Duration::ZERO)?;
        self.wait_for(backlog)?;
        let (start, half) = (Instant::now(), run.paced / 2);
        let (mut sent, mut cpu) = (Vec::new(), Duration::ZERO);
        for index in 0..run.paced {
            if index == half {
                cpu = self.process.cpu()?;
            }
            thread::sleep((PACE * index as u32).saturating_sub(start.elapsed()));
            sent.push(Instant::now());
            writer.send(backlog + index)?;
        }
        self.wait_for(backlog + run.paced)?;
        self.note_cpu(cpu, run.paced - half)?;
        let arrivals = self.tally.arrivals();
        let pairs = arrivals[backlog..].iter().zip(sent).skip(half);
        let mut waits: Vec<_> = pairs.map(|(came, sent)| *came - sent).collect();
        waits.sort();
        for (metric, percent) in [(Metric::P50, 50), (Metric::P99, 99)] {
            self.sample.insert(metric, waits[waits.len() * percent / 100].as_secs_f64() * 1e3);
        }
        Ok(())
    }

    /// Lasts until every partition has been refused and memory has stopped growing.
    fn stall(&mut self, partitions: usize) -> Result<()> {
        self.wait_for(partitions)?;
        let mut before = 0.0;
        while self.process.peak_megabytes()? > before * 1.02 {
            if self.start.elapsed() > PATIENCE {
                return Err(format!("memory is still growing, past {before:.0} MB").into());
            }
            before = self.process.peak_megabytes()?;
            thread::sleep(Duration::from_millis(1500));
        }
        Ok(())
    }

    /// A record from each partition proves that the program holds them all.
    fn idle(&mut self, records: usize) -> Result<()> {
        self.wait_for(records)?;
        thread::sleep(Duration::from_secs(4));
        let (cpu, start) = (self.process.cpu()?, Instant::now());
        thread::sleep(Duration::from_secs(3));
        let share = (self.process.cpu()? - cpu).div_duration_f64(start.elapsed());
        self.sample.insert(Metric::IdleCpu, share * 100.0);
        Ok(())
    }

    fn finish(mut self) -> Result<Sample> {
        self.wait_for(1)?;
        let first = self.tally.arrivals().into_iter().min().ok_or("no record came")?;
        self.sample.extend([
            (Metric::Memory, self.process.peak_megabytes()?),
            (Metric::First, (first - self.start).as_secs_f64() * 1e3),
            (Metric::Repeats, self.tally.repeats() as f64),
        ]);
        Ok(self.sample)
    }
}
