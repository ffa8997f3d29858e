//! A DNS cache for the one host that a route leads to.
//!
//! ureq resolves before every request, even over a live connection, and to bound a lookup it
//! starts a thread for each. Here a lookup runs behind the requests, which use the last good
//! addresses meanwhile and for as long as DNS is down.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ureq::Error;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

use super::transport::exhausted;
use crate::threads::{lock, spawn};
use crate::verdict::Failure;

const FRESH_FOR: Duration = Duration::from_secs(30);
/// How long an attempt that follows a failure waits for new addresses before it tries the old ones.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(250);
/// The capacity of ureq's list.
const MAX_ADDRESSES: usize = 16;

type Lookup = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

#[derive(Clone)]
pub(super) struct CachingResolver(Arc<Cache>);

struct Cache {
    /// `host:port`.
    name: String,
    /// The name, where it is an address already.
    literal: Option<SocketAddr>,
    lookup: Box<Lookup>,
    entry: Mutex<Entry>,
    looked_up: Condvar,
}

#[derive(Default)]
struct Entry {
    addresses: Vec<SocketAddr>,
    /// When the last lookup ended, well or not. `None` asks for another.
    checked: Option<Instant>,
    looking: bool,
    /// It has a remedy only where the cause is a limit on this machine, and not the name.
    error: Failure,
}

/// So that it can pass through ureq.
impl std::error::Error for Failure {}

impl CachingResolver {
    pub(super) fn new(name: String) -> Self {
        Self::with_lookup(name, Box::new(|name| Ok(name.to_socket_addrs()?.collect())))
    }

    fn with_lookup(name: String, lookup: Box<Lookup>) -> Self {
        let literal = name.parse().ok();
        let (entry, looked_up) = Default::default();
        Self(Arc::new(Cache { name, literal, lookup, entry, looked_up }))
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    /// A request failed, perhaps because the host has moved: the next one looks it up again.
    pub(super) fn invalidate(&self) {
        lock(&self.0.entry).checked = None;
    }

    fn addresses(&self, limit: Duration) -> Result<ResolvedSocketAddrs, Failure> {
        let mut addresses = self.empty();
        if let Some(literal) = self.0.literal {
            addresses.push(literal);
            return Ok(addresses);
        }
        let mut entry = lock(&self.0.entry);
        let known = !entry.addresses.is_empty();
        let invalid = entry.checked.is_none();
        let due = !known || entry.checked.is_none_or(|at| at.elapsed() >= FRESH_FOR);
        let started = due && !entry.looking && self.start_lookup(&mut entry);
        if !known || (invalid && started) {
            let wait = if known { REFRESH_TIMEOUT.min(limit / 2) } else { limit };
            (entry, _) = (self.0.looked_up.wait_timeout_while(entry, wait, |entry| entry.looking))
                .unwrap_or_else(PoisonError::into_inner);
        }
        if entry.addresses.is_empty() {
            return Err(match entry.looking {
                true => because("it timed out"),
                false => entry.error.clone(),
            });
        }
        entry.addresses.iter().take(MAX_ADDRESSES).for_each(|address| addresses.push(*address));
        Ok(addresses)
    }

    fn start_lookup(&self, entry: &mut Entry) -> bool {
        let cache = Arc::clone(&self.0);
        match spawn("dns", move || cache.refresh()) {
            Ok(_) => entry.looking = true,
            Err(problem) => {
                let (cause, remedy) = problem.split_once("; ").unzip();
                let remedy = remedy.map(Into::into);
                entry.error = Failure { remedy, ..because(cause.unwrap_or(&problem)) };
            }
        }
        entry.looking
    }
}

impl Cache {
    fn refresh(&self) {
        let found = (self.lookup)(&self.name);
        let mut entry = lock(&self.entry);
        match found {
            Ok(addresses) if !addresses.is_empty() => entry.addresses = addresses,
            Ok(_) => entry.error = because("the name has no address"),
            Err(error) => entry.error = lookup_failure(&error),
        }
        entry.checked = Some(Instant::now());
        entry.looking = false;
        self.looked_up.notify_all();
    }
}

fn because(cause: &str) -> Failure {
    Failure { cause: cause.into(), ..Failure::default() }
}

/// A C library that can open no file or socket may say that the name is unknown, so this tries to
/// open one itself.
fn lookup_failure(error: &io::Error) -> Failure {
    let own = UnixDatagram::unbound().err();
    let error = [error].into_iter().chain(&own).find(|it| exhausted(it).is_some()).unwrap_or(error);
    Failure { remedy: exhausted(error), ..because(&error.to_string()) }
}

impl Resolver for CachingResolver {
    /// The URL is not consulted: behind a proxy, the proxy is the host to connect to.
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        self.addresses(*timeout.after).map_err(|failed| Error::Other(failed.into()))
    }
}

impl fmt::Debug for CachingResolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachingResolver").field(&self.0.name).finish()
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::{Sender, bounded};

    use super::*;

    const LONG: Duration = Duration::from_secs(20);

    /// A resolver whose lookups each wait for the next message: a port, or `None` to fail.
    fn scripted(name: &str) -> (CachingResolver, Sender<Option<u16>>) {
        let (script, next) = bounded(4);
        let lookup = move |_: &str| match next.recv() {
            Ok(Some(port)) => Ok(vec![SocketAddr::from(([127, 0, 0, 1], port))]),
            _ => Err(io::Error::other("no such name")),
        };
        (CachingResolver::with_lookup(name.into(), Box::new(lookup)), script)
    }

    fn port(resolver: &CachingResolver, limit: Duration) -> Result<u16, String> {
        resolver.addresses(limit).map(|found| found[0].port()).map_err(|failed| failed.cause)
    }

    fn finish_lookup(resolver: &CachingResolver) {
        drop(
            resolver
                .0
                .looked_up
                .wait_while(lock(&resolver.0.entry), |entry| entry.looking)
                .unwrap(),
        );
    }

    #[test]
    fn the_last_good_addresses_serve_until_a_lookup_replaces_them() {
        let (resolver, script) = scripted("d.test:1");
        script.send(None).unwrap();
        assert_eq!(port(&resolver, LONG), Err("no such name".into()));
        script.send(Some(1)).unwrap();
        assert_eq!(port(&resolver, LONG), Ok(1));
        assert_eq!(port(&resolver, LONG), Ok(1));
        assert!(!lock(&resolver.0.entry).looking, "a fresh entry needs no lookup");

        resolver.invalidate();
        assert_eq!(port(&resolver, Duration::ZERO), Ok(1), "while DNS hangs");
        script.send(None).unwrap();
        finish_lookup(&resolver);
        assert_eq!(port(&resolver, LONG), Ok(1), "after DNS failed");

        lock(&resolver.0.entry).checked = Instant::now().checked_sub(FRESH_FOR);
        assert_eq!(port(&resolver, LONG), Ok(1), "while an old entry is renewed");
        script.send(Some(2)).unwrap();
        finish_lookup(&resolver);
        assert_eq!(port(&resolver, LONG), Ok(2));
    }

    #[test]
    fn a_lookup_that_hangs_is_bounded_and_a_literal_needs_none() {
        let brief = Duration::from_millis(10);
        let (resolver, _script) = scripted("d.test:1");
        assert_eq!(port(&resolver, brief), Err("it timed out".into()));
        let (resolver, _script) = scripted("[::1]:7");
        assert_eq!(port(&resolver, brief), Ok(7));
    }
}
