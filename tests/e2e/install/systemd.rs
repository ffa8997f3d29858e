//! The notices for systemd, read from a socket of the test's own, and the socket for its reloads.

use std::fs;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::{
    Answer, ConfigFile, Launch, PATIENCE, Scene, Valve, unique, wait_for, wait_until,
};

const PING: &str = "WATCHDOG=1";

/// Stands for systemd.
struct Manager {
    socket: UnixDatagram,
    name: String,
    directory: TempDir,
    lines: Arc<Mutex<Vec<(Instant, String)>>>,
}

impl Manager {
    /// It reads nothing before [`Self::listen`].
    fn deaf(abstract_name: Option<String>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("notify");
        let (address, name) = match abstract_name {
            Some(name) => (SocketAddr::from_abstract_name(&name), format!("@{name}")),
            None => (SocketAddr::from_pathname(&path), path.display().to_string()),
        };
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        Self { socket, name, directory, lines: Arc::default() }
    }

    fn start() -> Self {
        Self::deaf(None).listen()
    }

    fn listen(self) -> Self {
        let (socket, lines) = (self.socket.try_clone().unwrap(), self.lines.clone());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        thread::spawn(move || {
            let mut notice = [0; 4096];
            while let Ok(length) = socket.recv(&mut notice) {
                let text = str::from_utf8(&notice[..length]).unwrap();
                lines.lock().unwrap().extend(text.lines().map(|it| (Instant::now(), it.into())));
            }
        });
        self
    }

    fn manages(&self, launch: Launch) -> Launch {
        launch
            .env("NOTIFY_SOCKET", &self.name)
            .env("WATCHDOG_USEC", "400000")
            .env("RUNTIME_DIRECTORY", self.directory.path())
    }

    fn times_of(&self, start: &str) -> Vec<Instant> {
        let lines = self.lines.lock().unwrap();
        lines.iter().filter(|(_, line)| line.starts_with(start)).map(|(at, _)| *at).collect()
    }

    #[track_caller]
    fn wait(&self, start: &str) {
        wait_until(start, || !self.times_of(start).is_empty());
    }

    #[track_caller]
    fn wait_pings(&self, more: usize) {
        let wanted = self.times_of(PING).len() + more;
        wait_until("pings", || self.times_of(PING).len() >= wanted);
    }

    /// Waits for as many changes of state as are expected.
    #[track_caller]
    fn expect_states(&self, expected: &[&str]) {
        let states = wait_for("the notices", || {
            let lines = self.lines.lock().unwrap();
            let names = lines.iter().filter_map(|(_, line)| line.strip_suffix("=1"));
            let states = Vec::from_iter(names.filter(|it| *it != "WATCHDOG").map(String::from));
            (states.len() >= expected.len()).then_some(states)
        });
        assert_eq!(states, expected);
    }

    /// Runs the unit's `ExecReload`, and gives its exit status and stderr.
    fn reload(&self) -> (Option<i32>, String) {
        let unit = include_str!("../../../scripts/systemd/duraton-kafka@.service");
        let line = unit.lines().find(|line| line.starts_with("ExecReload=")).unwrap();
        let directory = self.directory.path().to_str().unwrap();
        let arguments = line.split(' ').skip(1);
        let output = Command::new(env!("CARGO_BIN_EXE_duraton-kafka"))
            .args(arguments.map(|it| it.replace("${RUNTIME_DIRECTORY}", directory)))
            .env_clear()
            .output()
            .unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    }
}

#[test]
fn it_is_ready_once_joined_and_asks_for_the_time_that_its_stop_needs() {
    for abstract_name in [None, Some(unique("notify"))] {
        let (scene, manager) = (Scene::abc(), Manager::deaf(abstract_name).listen());
        let valve = Valve::on(&scene.duraton, |_| true);
        let launch = manager.manages(scene.connector().args(["--shutdown-timeout", "2m"]));
        let mut connector = launch.start();
        manager.expect_states(&["READY"]);
        valve.wait_held(1);
        manager.wait("STATUS=partitions: 1 ");
        assert!(manager.times_of("STATUS=no Kafka broker answers").is_empty());

        connector.signal(libc::SIGTERM);
        manager.expect_states(&["READY", "STOPPING"]);
        manager.wait("EXTEND_TIMEOUT_USEC=125000000");
        assert!(connector.is_running());
        valve.open();
        connector.expect_exit(0);
    }
}

#[test]
fn a_run_that_ends_at_once_was_ready_and_a_start_that_fails_was_not() {
    let (scene, manager) = (Scene::new(1), Manager::start());
    manager.manages(scene.connector().args(["--from", "committed"])).start().expect_exit(1);
    manager.expect_states(&["STOPPING"]);

    let manager = Manager::start();
    manager.manages(scene.connector()).run_to_end();
    manager.expect_states(&["READY", "STOPPING"]);
}

#[test]
fn each_reload_has_its_notices_and_the_units_command_fails_at_a_refused_file() {
    let (scene, manager, file) = (Scene::abc(), Manager::start(), ConfigFile::new("{app: one}"));
    let (status, said) = manager.reload();
    assert!(status == Some(1) && said.contains("check that it runs"), "{said}");

    let connector = manager.manages(file.given_to(scene.connector())).start();
    scene.wait_committed(3);
    let socket = fs::metadata(manager.directory.path().join("reload.sock")).unwrap();
    assert_eq!(socket.permissions().mode() & 0o777, 0o600);
    for (text, why) in [("{app: [", "line"), ("{log.format: json}", "takes a restart")] {
        file.write(text);
        let (status, said) = manager.reload();
        assert!(status == Some(2) && said.contains(why), "{said}");
    }
    manager.wait("STATUS=partitions: 1 idle; the last reload was refused");

    // This one renews the Kafka clients, which is no stop.
    file.write("{app: two, bufferMemory: 16MiB}");
    assert_eq!(manager.reload(), (Some(0), String::new()));
    scene.topic.produce(["3"]);
    assert_eq!(scene.duraton.wait_accepted(4)[3].raw("app"), Some(r#""two""#));
    connector.signal(libc::SIGHUP);
    manager.expect_states(&[&["READY"][..], &["RELOADING", "READY"].repeat(4)].concat());
    assert_eq!(manager.times_of("MONOTONIC_USEC=").len(), 4);
}

/// They run side by side, since each takes the ten seconds that a coordinator may go without turning.
#[test]
fn the_watchdog_is_fed_through_an_outage_or_a_stall_and_not_while_the_coordinator_hangs() {
    let quick = ["--shutdown-timeout", "100ms", "--stall-warning", "100ms"];
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (stalled, hung) = (Scene::abc(), Scene::abc());
    stalled.duraton.answer(|_| Answer::status(503));
    let cut_off = Launch::new(&silent.local_addr().unwrap().to_string(), &stalled.duraton.url());
    let [(in_outage, _first), (in_stall, _second), (in_hang, third)] =
        [cut_off.args(["-G", "g", "-t", "t"]), stalled.connector(), hung.connector()].map(|it| {
            let manager = Manager::start();
            let connector = manager.manages(it.args(quick)).start();
            (manager, connector)
        });
    in_stall.wait("STATUS=partitions: 1 stalled");
    in_outage.wait("STATUS=no Kafka broker answers");
    in_hang.expect_states(&["READY"]);

    // The coordinator is the main thread, and the others go on.
    let trace = |request| {
        let none = std::ptr::null_mut::<libc::c_void>();
        // SAFETY: it takes only null pointers, and the thread belongs to a child of this process.
        assert_eq!(unsafe { libc::ptrace(request, third.pid(), none, none) }, 0, "ptrace failed");
    };
    trace(libc::PTRACE_SEIZE);
    trace(libc::PTRACE_INTERRUPT);
    wait_until("the pings to end", || {
        in_hang.times_of(PING).last().is_some_and(|at| at.elapsed() > Duration::from_secs(3))
    });
    for manager in [&in_outage, &in_stall] {
        manager.wait_pings(3);
        manager.expect_states(&["READY"]);
    }
    trace(libc::PTRACE_DETACH);
    in_hang.wait_pings(3);
}

#[test]
fn a_full_socket_holds_nothing_up_and_gets_its_notice_later() {
    let (scene, manager) = (Scene::abc(), Manager::deaf(None));
    // Each sender has a limit of its own, so the queue is full when a new one can't send.
    let fill = || {
        let filler = UnixDatagram::unbound().unwrap();
        filler.set_nonblocking(true).unwrap();
        let sent = (0..).take_while(|_| filler.send_to(b"", &manager.name).is_ok()).count();
        (sent > 0).then_some(filler)
    };
    let _fillers = Vec::from_iter(std::iter::from_fn(fill));
    let file = ConfigFile::new("{app: one}");
    let launch = manager.manages(file.given_to(scene.connector()));
    let mut connector = launch.start();
    scene.wait_committed(3);
    assert_eq!(manager.reload().0, Some(0));
    connector.stop();
    assert!(connector.lines(&["NOTIFY_SOCKET"]).is_empty());

    scene.topic.produce(["3"]);
    let _connector = launch.start();
    scene.wait_committed(4);
    manager.listen().expect_states(&["READY"]);
}

#[test]
fn a_socket_that_cannot_be_used_costs_one_warning() {
    let directory = tempfile::tempdir().unwrap();
    let absent = directory.path().join("absent").display().to_string();
    for name in [&absent, "relative", &absent.repeat(20)] {
        let scene = Scene::abc();
        let mut connector = scene.connector().env("NOTIFY_SOCKET", name).start();
        connector.wait_log(&["NOTIFY_SOCKET"]);
        scene.wait_committed(3);
        connector.stop();
        assert_eq!(connector.lines(&["NOTIFY_SOCKET"]).len(), 1);
    }
}
