//! A real schema registry on loopback: Apicurio, which has Confluent's API, with its data in memory.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{fetched, output_of, spawn_tied, wait_for};

const VERSION: &str = "2.6.13.Final";

/// Killed when dropped.
pub struct Apicurio {
    /// Without a path.
    pub origin: String,
    child: Child,
    dir: TempDir,
}

impl Apicurio {
    pub fn start() -> Self {
        let name = format!("apicurio-registry-app-{VERSION}");
        let home = fetched("apicurio", VERSION, |dir| {
            fs::create_dir(dir).unwrap();
            let artifact = format!("io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all");
            let copy = ["-q", "-B", "dependency:copy", "-DoutputDirectory=."];
            let archive = format!("{name}-all.tar.gz");
            let artifact = format!("-Dartifact={artifact}");
            output_of(Command::new("mvn").current_dir(dir).args(copy).arg(artifact));
            output_of(Command::new("tar").current_dir(dir).args(["-xzf", &archive]));
            fs::remove_file(dir.join(archive)).unwrap();
        });
        let dir = TempDir::new().unwrap();
        let log = File::create(dir.path().join("log")).unwrap();
        let mut java = Command::new("java");
        java.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"])
            .args(["-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port=0"])
            .arg(format!("-Djava.io.tmpdir={}", dir.path().display()))
            .arg("-jar")
            .arg(home.join(format!("{name}-runner.jar")));
        java.current_dir(&dir).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut registry = Self { origin: String::new(), child: spawn_tied(java), dir };
        registry.origin = wait_for("Apicurio to listen", || {
            let log = fs::read_to_string(registry.dir.path().join("log")).unwrap();
            assert!(registry.child.try_wait().unwrap().is_none(), "Apicurio ended: {log}");
            Some(log.split_once("Listening on: ")?.1.split_once('\n')?.0.trim().to_owned())
        });
        registry
    }

    pub fn url(&self) -> String {
        format!("{}/apis/ccompat/v7", self.origin)
    }
}

impl Drop for Apicurio {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
