//! The socket through which `systemctl reload` learns what came of a reload. A signal has no answer,
//! and the listener is optional.
//!
//! To connect is to ask, and the answer is that of `POST /reload`.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use log::warn;

use super::WRITE_TIMEOUT;
use super::client::{MAX_ANSWER_BYTES, PAUSE_TIMEOUT};
use super::routes::{Reload, Reloaded};
use crate::threads::spawn;

/// Serves reloads in the unit's `RuntimeDirectory`, if it has one. A failure stops nothing else.
pub fn serve_reloads(reload: Arc<dyn Reload>) {
    let directories = env::var_os("RUNTIME_DIRECTORY").filter(|text| !text.is_empty());
    let Some(directory) = directories.and_then(|all| env::split_paths(&all).next()) else { return };
    let path = directory.join("reload.sock");
    let served = bind(&path).map_err(|error| error.to_string()).and_then(|socket| {
        spawn("reload-socket", move || {
            for caller in socket.incoming() {
                if caller.and_then(|caller| answer(caller, &*reload)).is_err() {
                    // Out of files, an immediate second try would spin.
                    thread::sleep(Duration::from_millis(50));
                }
            }
        })
    });
    if let Err(why) = served {
        warn!(
            event = "settings_warning";
            "cannot listen on {}: {why}; `systemctl reload` will fail, so reload with SIGHUP",
            path.display()
        );
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    // RuntimeDirectoryPreserve keeps that of the last run.
    _ = fs::remove_file(path);
    let socket = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(socket)
}

fn answer(mut caller: UnixStream, reload: &dyn Reload) -> io::Result<()> {
    caller.set_write_timeout(Some(WRITE_TIMEOUT))?;
    caller.write_all(&serde_json::to_vec(&reload.reload())?)
}

/// The error is a whole message.
pub fn reload_through(path: &Path) -> Result<Reloaded, String> {
    let ask = || {
        let socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(PAUSE_TIMEOUT))?;
        io::Result::Ok(serde_json::from_reader(io::BufReader::new(socket.take(MAX_ANSWER_BYTES)))?)
    };
    ask().map_err(|error| {
        format!(
            "no answer from a connector at {}: {error}; check that it runs under systemd, with a \
             config file, and as this user",
            path.display()
        )
    })
}
