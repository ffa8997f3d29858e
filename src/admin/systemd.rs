//! Tells systemd that the connector is ready, reloading, stopping or alive, as sd_notify(3) describes.
//!
//! What systemd was last told is compared with how things are, so a notice that found the socket full
//! goes out a moment later. The crate only words the notices: its own send can block, and knows no
//! abstract address.

use std::env;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use log::warn;
use sd_notify::NotifyState;

use super::routes::{Reload, Reloaded};
use crate::engine::Monitor;
use crate::threads::{lock, spawn};

const SOCKET_VARIABLE: &str = "NOTIFY_SOCKET";
const TICK: Duration = Duration::from_millis(100);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// How long readiness waits for the group. An outage must not fail the start, or hold up the boot.
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
/// What a stop asks for beyond `shutdownTimeout`. The process ends itself well within that.
const STOP_MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Starting,
    Ready,
    Reloading,
    Stopping,
}

#[derive(Default)]
struct Progress {
    told: Phase,
    is_reloading: bool,
    has_ended: bool,
}

pub struct Notifier {
    socket: UnixDatagram,
    address: SocketAddr,
    monitor: Arc<Monitor>,
    started: Instant,
    progress: Mutex<Progress>,
}

impl Notifier {
    /// `None` if nobody asks for notices, or if they can't be sent, which stops nothing.
    pub fn start(monitor: &Arc<Monitor>) -> Option<Arc<Self>> {
        let name = env::var_os(SOCKET_VARIABLE).filter(|name| !name.is_empty())?;
        let start = || {
            let (address, socket) = (address(&name)?, UnixDatagram::unbound()?);
            socket.set_nonblocking(true)?;
            let (monitor, started, progress) = (monitor.clone(), Instant::now(), Mutex::default());
            let notifier = Arc::new(Self { socket, address, monitor, started, progress });
            let watched = Arc::downgrade(&notifier);
            spawn("systemd", move || watch(&watched)).map_err(io::Error::other)?;
            Ok(notifier)
        };
        start().inspect_err(warn_unsent).ok()
    }

    /// The same reloads, each between two notices.
    pub fn announce(self: &Arc<Self>, reload: Arc<dyn Reload>) -> Arc<dyn Reload> {
        Arc::new(Announced { notifier: self.clone(), reload: Mutex::new(reload) })
    }

    /// Sends what is still owed, since a stop may take less than a tick.
    pub fn finish(&self) {
        _ = self.catch_up(|progress| progress.has_ended = true);
    }

    fn is_up(&self) -> bool {
        self.monitor.has_been_ready() || self.started.elapsed() >= JOIN_TIMEOUT
    }

    fn catch_up(&self, change: impl FnOnce(&mut Progress)) -> io::Result<()> {
        let mut progress = lock(&self.progress);
        change(&mut progress);
        let is_stopping = progress.has_ended || self.monitor.is_stopping();
        loop {
            let next = match progress.told {
                // Even if it is stopping: systemd takes any exit before this notice for a failure.
                Phase::Starting if self.is_up() => Phase::Ready,
                told if is_stopping && told != Phase::Stopping => Phase::Stopping,
                Phase::Ready if progress.is_reloading => Phase::Reloading,
                Phase::Reloading if !progress.is_reloading => Phase::Ready,
                _ => return Ok(()),
            };
            self.send(&self.notice_of(next)?)?;
            progress.told = next;
        }
    }

    fn notice_of(&self, phase: Phase) -> io::Result<String> {
        Ok(match phase {
            Phase::Starting | Phase::Ready => lines(&[NotifyState::Ready]),
            Phase::Reloading => {
                lines(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?])
            }
            Phase::Stopping => {
                // The crate's own field has room for only 71 minutes.
                let micros = (self.monitor.shutdown_timeout() + STOP_MARGIN).as_micros();
                let extend = format!("EXTEND_TIMEOUT_USEC={micros}");
                lines(&[
                    NotifyState::Stopping,
                    NotifyState::Status(""),
                    NotifyState::Custom(&extend),
                ])
            }
        })
    }

    fn send(&self, notice: &str) -> io::Result<()> {
        self.socket.send_to_addr(notice.as_bytes(), &self.address).map(drop)
    }

    /// One line for `systemctl status`. Any user can read it, so it quotes no error.
    fn summary(&self) -> String {
        let status = self.monitor.status();
        let mut states = Vec::from_iter(status.partitions.iter().map(|one| one.state));
        states.sort();
        let counts = states.chunk_by(|a, b| a == b).map(|all| format!("{} {}", all.len(), all[0]));
        let mut line = match (status.connected, self.monitor.is_ready()) {
            (Some(false), _) => "no Kafka broker answers".into(),
            (_, false) => "waiting for partitions".into(),
            _ if states.is_empty() => "no partitions".into(),
            _ => format!("partitions: {}", Vec::from_iter(counts).join(", ")),
        };
        if status.missing_topics.is_some_and(|topics| !topics.is_empty()) {
            line += "; a topic is missing or unreadable";
        }
        if status.reload_error.is_some() {
            line += "; the last reload was refused";
        }
        line
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    match name.as_bytes() {
        [b'/', ..] => SocketAddr::from_pathname(name),
        #[cfg(target_os = "linux")]
        [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest),
        _ => Err(io::Error::other("it is neither an absolute path nor @ and a name")),
    }
}

fn lines(states: &[NotifyState]) -> String {
    states.iter().map(|state| format!("{state}\n")).collect()
}

fn warn_unsent(error: &io::Error) {
    warn!(
        event = "settings_warning";
        "cannot send notices to {SOCKET_VARIABLE}: {error}; the connector goes on without them, so \
         correct or unset that variable"
    );
}

/// Runs for as long as the notifier is kept.
fn watch(notifier: &Weak<Notifier>) {
    // Twice as often as systemd advises, so that one lost notice does no harm.
    let ping_interval = sd_notify::watchdog_enabled().map(|timeout| timeout / 4);
    let (mut ping_at, mut status_at) = (Instant::now(), Instant::now());
    let (mut shown, mut has_warned) = (String::new(), false);
    while let Some(notifier) = notifier.upgrade() {
        let mut tell = || {
            let now = Instant::now();
            notifier.catch_up(|_| {})?;
            if let Some(interval) = ping_interval
                && ping_at <= now
                && notifier.monitor.is_turning()
            {
                notifier.send(&lines(&[NotifyState::Watchdog]))?;
                ping_at = now + interval;
            }
            // Until then, a broker that has not answered yet would show as an outage.
            if status_at <= now && notifier.is_up() && !notifier.monitor.is_stopping() {
                status_at = now + STATUS_INTERVAL;
                let summary = notifier.summary();
                if summary != shown {
                    notifier.send(&lines(&[NotifyState::Status(&summary)]))?;
                    shown = summary;
                }
            }
            io::Result::Ok(())
        };
        if let Err(error) = tell()
            && error.kind() != ErrorKind::WouldBlock
            && !std::mem::replace(&mut has_warned, true)
        {
            warn_unsent(&error);
        }
        drop(notifier);
        thread::sleep(TICK);
    }
}

struct Announced {
    notifier: Arc<Notifier>,
    /// Locked, so that each reload has notices of its own.
    reload: Mutex<Arc<dyn Reload>>,
}

impl Reload for Announced {
    fn reload(&self) -> Reloaded {
        let reload = lock(&self.reload);
        _ = self.notifier.catch_up(|progress| progress.is_reloading = true);
        let reloaded = reload.reload();
        _ = self.notifier.catch_up(|progress| progress.is_reloading = false);
        reloaded
    }
}
