//! What each path of the listener answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use percent_encoding::percent_decode_str;

use super::access::Access;
use super::wire::{Request, Response};
use crate::engine::Monitor;
use crate::record::Selector;
use crate::telemetry::metrics;

const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
/// A pause keeps its connection while requests in flight end, so pauses must not get them all.
const MOST_PAUSES: usize = 16;

pub(super) struct Routes {
    monitor: Arc<Monitor>,
    access: Access,
    pausing: AtomicUsize,
}

type Route = fn(&Routes, &Request) -> Result<Response, Response>;

impl Routes {
    pub(super) fn new(monitor: Arc<Monitor>, access: Access) -> Self {
        Self { monitor, access, pausing: AtomicUsize::new(0) }
    }

    pub(super) fn answer(&self, request: &Request) -> Response {
        const READ: &str = "GET, HEAD";
        let (methods, route): (_, Route) = match request.path.as_str() {
            "/metrics" => (READ, Self::metrics),
            "/healthz" => (READ, |routes, _| Ok(probe(routes.monitor.is_healthy(), "healthy"))),
            "/readyz" => (READ, |routes, _| Ok(probe(routes.monitor.is_ready(), "ready"))),
            "/status" => (READ, Self::status),
            "/pause" => ("POST", Self::pause),
            "/resume" => ("POST", Self::resume),
            _ => {
                let paths =
                    "the paths are /metrics, /healthz, /readyz, /status, /pause and /resume";
                return Response::error(404, paths);
            }
        };
        if !methods.split(", ").any(|method| method == request.method) {
            return Response::error(405, &format!("this path takes {methods}"))
                .with("Allow", methods);
        }
        route(self, request).unwrap_or_else(|refusal| refusal)
    }

    fn metrics(&self, _: &Request) -> Result<Response, Response> {
        Ok(Response::new(200, PROMETHEUS, metrics::render(&self.monitor.status())))
    }

    fn status(&self, request: &Request) -> Result<Response, Response> {
        self.access.admit(request)?;
        Ok(Response::json(&self.monitor.status()))
    }

    fn pause(&self, request: &Request) -> Result<Response, Response> {
        let selector = self.selector(request)?;
        let has_room = self.pausing.fetch_add(1, Ordering::Relaxed) < MOST_PAUSES;
        let paused = has_room.then(|| self.monitor.pause(&selector));
        self.pausing.fetch_sub(1, Ordering::Relaxed);
        let busy = || Response::error(503, "too many pauses are under way; try again");
        Ok(Response::json(&paused.ok_or_else(busy)?.map_err(|why| Response::error(404, &why))?))
    }

    fn resume(&self, request: &Request) -> Result<Response, Response> {
        let resumed = self.monitor.resume(&self.selector(request)?);
        Ok(Response::json(&resumed.map_err(|why| Response::error(404, &why))?))
    }

    /// Strict, since whatever it overlooked would widen the request to every partition.
    fn selector(&self, request: &Request) -> Result<Selector, Response> {
        self.access.admit(request)?;
        let malformed = || {
            let forms = "send no body, and as the query nothing, ?topic=T or ?topic=T&partition=N";
            Response::error(400, forms)
        };
        let mut selector = Selector::default();
        for pair in request.query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
            let value = percent_decode_str(value).decode_utf8_lossy();
            match name {
                "topic" if selector.topic.is_none() && !value.is_empty() => {
                    selector.topic = Some(value.into());
                }
                "partition" if selector.partition.is_none() => {
                    let number = value.parse().ok().filter(|number| *number >= 0);
                    selector.partition = Some(number.ok_or_else(malformed)?);
                }
                _ => return Err(malformed()),
            }
        }
        if request.has_body() || selector.topic.is_none() && selector.partition.is_some() {
            return Err(malformed());
        }
        Ok(selector)
    }
}

fn probe(holds: bool, what: &str) -> Response {
    let (status, not) = if holds { (200, "") } else { (503, "not ") };
    Response::new(status, "text/plain; charset=utf-8", format!("{not}{what}\n"))
}
