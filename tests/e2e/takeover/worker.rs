//! A real Kafka Connect worker in distributed mode, and its REST API on loopback.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    KAFKA_4, PATIENCE, Scene, Topic, fetch, free_port, output_of, shared, spawn_tied, unique,
    wait_for, wait_until,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const SINK_CLASS: &str = "io.aiven.kafka.connect.http.HttpSinkConnector";

/// Killed when dropped. A failing test prints its log.
pub struct Worker {
    process: Child,
    dir: TempDir,
    url: String,
}

impl Worker {
    pub fn start() -> Self {
        let jars =
            output_of(Command::new(format!("{ROOT}/scripts/kafka")).args(["fetch", KAFKA_4]));
        let jars = format!("{}/*", String::from_utf8(jars).unwrap().trim_end());
        let dir = TempDir::new().unwrap();
        let (classes, services) = (dir.path().join("classes"), "META-INF/services");
        fs::create_dir_all(classes.join(services)).unwrap();
        let plugins = classes.join(services).join("org.apache.kafka.connect.sink.SinkConnector");
        fs::write(plugins, SINK_CLASS).unwrap();
        let source = format!("{ROOT}/tests/e2e/takeover/HttpSinkConnector.java");
        let flags = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", &jars, &source, "-d"];
        output_of(Command::new("javac").args(flags).arg(&classes));

        let (name, brokers) = (unique("workers"), shared().address());
        let url = format!("http://127.0.0.1:{}", free_port());
        let mut properties = format!(
            "bootstrap.servers={brokers}\ngroup.id={name}\nlisteners={url}\n\
             rest.advertised.host.name=127.0.0.1\nplugin.discovery=service_load\n\
             key.converter=org.apache.kafka.connect.storage.StringConverter\n\
             value.converter=org.apache.kafka.connect.json.JsonConverter\n\
             value.converter.schemas.enable=false\n\
             offset.storage.partitions=1\nstatus.storage.partitions=1\n\
             offset.flush.interval.ms=2000\nconsumer.heartbeat.interval.ms=300\n"
        );
        for store in ["config", "offset", "status"] {
            properties += &format!("{store}.storage.topic={name}-{store}\n");
            properties += &format!("{store}.storage.replication.factor=1\n");
        }
        fs::write(dir.path().join("worker.properties"), properties).unwrap();

        let log = File::create(dir.path().join("worker.log")).unwrap();
        let mut java = Command::new("java");
        java.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"])
            .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
            .args(["-cp", &format!("{jars}:{}", classes.display())])
            .arg("org.apache.kafka.connect.cli.ConnectDistributed")
            .arg(dir.path().join("worker.properties"));
        java.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut worker = Self { process: spawn_tied(java), dir, url };
        wait_until("the Connect worker", || {
            assert!(worker.process.try_wait().unwrap().is_none(), "the Connect worker ended");
            worker.get("health").is_some()
        });
        worker
    }

    pub fn properties(&self) -> PathBuf {
        self.dir.path().join("worker.properties")
    }

    /// A sink from the scene's topic to its Duraton, with `more` settings. Returns its name.
    pub fn sink(&self, scene: &Scene, dead_letters: &Topic, more: &[(&str, &str)]) -> String {
        let mut config = json!({
            "connector.class": SINK_CLASS,
            "topics": scene.topic.name,
            "http.url": scene.duraton.url() + "/events",
            "http.authorization.type": "none",
            "http.headers.content.type": "application/json",
            "errors.tolerance": "all",
            "errors.deadletterqueue.topic.name": dead_letters.name,
            "errors.deadletterqueue.context.headers.enable": "true",
        });
        more.iter().for_each(|(key, value)| config[key] = json!(value));
        let name = unique("sink");
        self.put(&format!("{name}/config"), &config);
        name
    }

    /// Saves what the worker says of the sink, as an operator would with curl.
    pub fn export(&self, sink: &str) -> PathBuf {
        let file = self.dir.path().join(format!("{sink}.json"));
        let path = format!("connectors/{sink}");
        fs::write(&file, wait_for("the sink's config", || self.get(&path))).unwrap();
        file
    }

    /// Gives the order, such as `stop`, and waits until the sink and all its tasks are in `state`.
    pub fn order(&self, sink: &str, order: &str, state: &str) {
        self.put(&format!("{sink}/{order}"), &json!({}));
        wait_until(state, || {
            let Some(status) = self.get(&format!("connectors/{sink}/status")) else { return false };
            let status: Value = serde_json::from_str(&status).unwrap();
            let tasks = status["tasks"].as_array().unwrap();
            tasks.iter().chain([&status["connector"]]).all(|it| it["state"] == state)
        });
    }

    fn get(&self, path: &str) -> Option<String> {
        fetch(&format!("{}/{path}", self.url), &[])
    }

    fn put(&self, path: &str, body: &Value) {
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE));
        let agent = config.http_status_as_error(false).build().new_agent();
        wait_until("the workers' rebalance", || {
            let request = agent.put(format!("{}/connectors/{path}", self.url));
            let mut answer =
                request.content_type("application/json").send(body.to_string()).unwrap();
            let (status, text) = (answer.status(), answer.body_mut().read_to_string().unwrap());
            assert!(status.is_success() || status == 409, "{path}: {status} {text}");
            status.is_success()
        });
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        let log = fs::read_to_string(self.dir.path().join("worker.log")).unwrap_or_default();
        // Each dead letter has a stack trace.
        let lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with('\t')));
        eprintln!("--- the Connect worker\n{}", lines.join("\n"));
    }
}
