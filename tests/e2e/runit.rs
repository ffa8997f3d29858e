//! The files of `scripts/runit`, under a real `runsv`, in a temporary directory.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::thread;

use tempfile::TempDir;

use crate::install::installer;
use crate::support::{Answer, Scene, free_port, signal, spawn_tied, wait_for, wait_until};

/// Among the settings, this name stands for the config file.
const CONFIG: &str = "config.yaml";

struct Service {
    runsv: Child,
    dir: PathBuf,
    home: TempDir,
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{command:?}: {stdout}{}", String::from_utf8_lossy(&stderr));
    stdout.trim().into()
}

impl Service {
    fn start(scene: &Scene, settings: &[(&str, &str)], env_mode: u32) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (top, dir) = (home.path().display(), home.path().join("service"));
        // As root the service runs as `nobody`, who may not be able to reach the build directory.
        chmod(home.path(), 0o755);
        succeed(installer(home.path()).args(["--prefix", "."]));
        let shipped = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/runit");
        succeed(Command::new("cp").args(["-R", shipped]).arg(&dir));
        let conf = format!("RUN_AS=nobody\nLOG_DIR='{top}/logs'\nPATH='{top}/bin':$PATH\n");
        fs::write(dir.join("conf"), conf).unwrap();

        let (env, url) = (dir.join("env"), scene.duraton.url());
        fs::create_dir(&env).unwrap();
        chmod(&env, env_mode);
        let usual = [
            ("DURATON_KAFKA_BROKERS", scene.topic.cluster.address()),
            ("DURATON_KAFKA_GROUP", &scene.group.name),
            ("DURATON_KAFKA_TOPICS", &scene.topic.name),
            ("DURATON_KAFKA_X_SESSION_TIMEOUT_MS", "3000"),
            ("DURATON_KAFKA_X_HEARTBEAT_INTERVAL_MS", "300"),
            ("DURATON_URL", &url),
        ];
        for (name, value) in usual.iter().chain(settings) {
            let place = if *name == CONFIG { &dir } else { &env };
            fs::write(place.join(name), format!("{value}\n")).unwrap();
            chmod(&place.join(name), 0o644);
        }

        let mut runsv = Command::new("runsv");
        runsv.arg(&dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        runsv.stdin(Stdio::null());
        Self { runsv: spawn_tied(runsv), dir, home }
    }

    fn sv(&self, order: &str) -> String {
        succeed(Command::new("sv").arg(order).arg(&self.dir))
    }

    fn pid(&self) -> u32 {
        wait_for("the service's pid", || {
            fs::read_to_string(self.dir.join("supervise/pid")).ok()?.trim().parse().ok()
        })
    }

    fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("logs/current")).unwrap_or_default()
    }

    #[track_caller]
    fn wait_log(&self, text: &str) {
        wait_until(text, || self.log().contains(text));
    }

    /// Between two starts a service is down as well, but then runsv wants it up.
    #[track_caller]
    fn expect_to_stay_down(&self) {
        self.wait_log("stays down");
        wait_until("runsv to leave it down", || {
            let status = self.sv("status");
            status.starts_with("down:") && !status.contains("want up")
        });
        assert_eq!(self.log().matches("stays down").count(), 1);
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the service's log\n{}", self.log());
        }
        // runsv ends once the service and then its logger have.
        let exit = Command::new("sv").args(["-w", "2", "force-shutdown"]).arg(&self.dir).output();
        if !exit.is_ok_and(|output| output.status.success() || output.stdout.starts_with(b"kill")) {
            let _ = self.runsv.kill();
        }
        let _ = self.runsv.wait();
    }
}

#[test]
fn sv_stop_is_clean() {
    let scene = Scene::abc();
    let settings = [("DURATON_API_KEY", "the-key"), ("DURATON_KAFKA_COMMIT_INTERVAL", "10m")];
    let service = Service::start(&scene, &settings, 0o700);
    let requests = scene.duraton.wait_accepted(3);
    assert_eq!(requests[0].header("authorization"), Some("Bearer the-key"));

    // The supervised process is the connector itself, and never root.
    let process = fs::read_to_string(format!("/proc/{}/status", service.pid())).unwrap();
    assert!(process.starts_with("Name:\tduraton-kafka\n"), "{process}");
    assert!(process.contains("\nUid:\t") && !process.contains("\nUid:\t0\t"), "{process}");

    assert!(service.sv("stop").starts_with("ok: down:"));
    assert_eq!(scene.committed(), Some(3));
    service.wait_log("stopping");
    assert!(!service.log().contains("finish:"));
}

#[test]
fn sv_check_waits_for_the_group_if_there_is_a_listener() {
    let scene = Scene::abc();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap().to_string();
    let real = scene.topic.cluster.address();
    for (brokers, listens, ready) in
        [(real, true, true), (&silent, true, false), (&silent, false, true)]
    {
        let listen = if listens { free_port().to_string() } else { String::new() };
        let settings = [("DURATON_KAFKA_BROKERS", brokers), ("DURATON_KAFKA_LISTEN", &listen)];
        let service = Service::start(&scene, &settings, 0o700);
        service.pid();
        if listens {
            service.wait_log("listening on");
        }
        let wait = if ready { "60" } else { "1" };
        let check =
            Command::new("sv").args(["-w", wait, "check"]).arg(&service.dir).output().unwrap();
        assert_eq!(check.status.success(), ready, "{check:?}");
    }
}

#[test]
fn a_crash_restarts() {
    let scene = Scene::abc();
    let service = Service::start(&scene, &[], 0o700);
    scene.wait_committed(3);
    signal(service.pid(), libc::SIGKILL);
    service.wait_log("ended by signal 9");

    scene.topic.produce(["3"]);
    scene.wait_committed(4);
    assert_eq!(scene.duraton.offsets(), [0, 1, 2, 3]);
}

#[test]
fn a_halt_stays_down_until_sv_up() {
    let scene = Scene::abc();
    scene.duraton.answer_offset(1, Answer::status(400));
    let service = Service::start(&scene, &[("DURATON_KAFKA_ON_POISON", "halt")], 0o700);
    service.expect_to_stay_down();
    service.wait_log("poison record (exit 3)");
    assert_eq!(scene.committed(), Some(1));

    scene.duraton.accept_all();
    service.sv("up");
    scene.wait_committed(3);
    assert_eq!(scene.duraton.offsets(), [0, 1, 1, 2]);
}

#[test]
fn a_bad_setting_or_exposed_secrets_keep_it_down() {
    let scene = Scene::abc();
    for (retry_min, env_mode, cause) in [("0s", 0o700, "--retry-min"), ("1s", 0o755, "chmod 700")] {
        let service = Service::start(&scene, &[("DURATON_KAFKA_RETRY_MIN", retry_min)], env_mode);
        service.expect_to_stay_down();
        service.wait_log(cause);
        service.wait_log("(exit 2)");
    }
    assert_eq!(scene.duraton.count(), 0);
}

#[test]
fn a_variable_of_several_lines_keeps_it_down_and_the_config_file_takes_them_all() {
    let scene = Scene::with([r#"{"user":{"card":"4111"}}"#]);
    let transforms = ("DURATON_KAFKA_TRANSFORM", ".value.user\n.value | .card = 0");
    let config = "duraton:\n  transforms: ['.value.user', '.value | .card = 0']";
    let service = Service::start(&scene, &[transforms, (CONFIG, config)], 0o700);
    service.expect_to_stay_down();
    service.wait_log("DURATON_KAFKA_TRANSFORM has several lines");
    assert_eq!(scene.duraton.count(), 0);

    // Empty lines lose nothing.
    fs::write(service.dir.join("env").join(transforms.0), "\n\n").unwrap();
    service.sv("up");
    assert_eq!(scene.duraton.wait_accepted(1)[0].raw("data"), Some(r#"{"card":0}"#));
}

#[test]
fn conf_may_name_a_config_file_elsewhere() {
    let scene = Scene::abc();
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    fs::write(&elsewhere, "duraton: {eventName: from-elsewhere}").unwrap();
    chmod(elsewhere.path(), 0o644);
    let service = Service::start(&scene, &[(CONFIG, "duraton: {nonsense: 1}")], 0o700);
    service.expect_to_stay_down();

    let conf = service.dir.join("conf");
    let old = fs::read_to_string(&conf).unwrap();
    fs::write(conf, format!("{old}CONFIG='{}'\n", elsewhere.path().display())).unwrap();
    service.sv("up");
    assert_eq!(scene.duraton.wait_accepted(1)[0].raw("name"), Some(r#""from-elsewhere""#));
}
