//! Gives each route its shaper and its client for Duraton, which together are the engine's delivery
//! port. Routes with the same server share its client, and with it the tokens and the schemas. So do
//! a route and its successor after a reload.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, Forwarding, OnPoison, Route};
use crate::duraton::{Client, Forwarded, Sender};
use crate::engine::ports::{Abort, Connection, Delivery, Headers};
use crate::event::{Outcome, Split};
use crate::record::Record;
use crate::registry::Registry;
use crate::shaper::{Permits, Shaper};
use crate::verdict::{AcceptResult, Verdict};

pub(super) struct Duraton {
    route: Route,
    http: Client,
    shaper: Shaper,
}

/// One for each route. It makes no connection, and an error is a mistake in the settings.
pub(super) fn deliveries(
    config: &Config,
    earlier: &[Arc<Duraton>],
) -> Result<Vec<Arc<Duraton>>, String> {
    let known = earlier.iter().map(|it| (&it.route, &it.shaper));
    let mut all: Vec<Arc<Duraton>> = Vec::new();
    for (route, shaper) in config.routes.iter().zip(shapers_after(config, &Vec::from_iter(known))?)
    {
        let http = match all.iter().chain(earlier).find(|it| it.route.has_destination_of(route)) {
            Some(same) => same.http.clone(),
            None => {
                Client::new(&route.destination, config.engine.log_payloads).map_err(about(route))?
            }
        };
        all.push(Arc::new(Duraton { route: route.clone(), http, shaper }));
    }
    Ok(all)
}

pub(super) fn as_ports(deliveries: &[Arc<Duraton>]) -> Vec<Arc<dyn Delivery>> {
    deliveries.iter().map(|it| it.clone() as _).collect()
}

/// One for each route.
pub(super) fn shapers(config: &Config) -> Result<Vec<Shaper>, String> {
    shapers_after(config, &[])
}

fn shapers_after(config: &Config, earlier: &[(&Route, &Shaper)]) -> Result<Vec<Shaper>, String> {
    let largest = config.routes.iter().map(|route| route.shape.max_record_bytes).max();
    let (permits, mut all) = (Arc::new(Permits::new(largest.unwrap_or(1))), Vec::new());
    for route in &config.routes {
        let waits = |route: &Route| (route.engine.backoff, poison_after(route));
        let mut known = config.routes.iter().zip(&all).chain(earlier.iter().copied());
        let registry =
            match known.find(|(it, _)| it.has_registry_of(route) && waits(it) == waits(route)) {
                Some((_, same)) => same.registry(),
                None => registry(route).map_err(about(route))?,
            };
        all.push(Shaper::new(route.shape.clone(), registry, permits.clone()));
    }
    Ok(all)
}

fn registry(route: &Route) -> Result<Option<Arc<Registry>>, String> {
    let Some(settings) = &route.schema_registry else { return Ok(None) };
    let registry = Registry::new(settings, route.engine.backoff)?;
    poison_after(route).into_iter().for_each(|wait| registry.poison_after(wait));
    Ok(Some(Arc::new(registry)))
}

/// Duraton never refused a record whose schema is missing, so no policy may discard it.
fn poison_after(route: &Route) -> Option<Duration> {
    (route.engine.on_poison != OnPoison::Log).then_some(route.engine.stall_warning)
}

/// Has a message name its route, where there are routes.
pub(super) fn about(route: &Route) -> impl Fn(String) -> String {
    move |message| match &route.engine.name {
        Some(name) => format!("in the route {name}, {message}"),
        None => message,
    }
}

impl Delivery for Duraton {
    fn event(&self, record: &Record, headers: &dyn Headers, kept: Option<&Split>) -> Outcome {
        self.shaper.event(record, &|| headers.to_vec(), kept)
    }

    fn connection(&self) -> Box<dyn Connection> {
        Box::new(RouteSender {
            sender: self.http.sender(),
            forwarding: self.route.forwarding.clone(),
        })
    }
}

struct RouteSender {
    sender: Sender,
    forwarding: Arc<Forwarding>,
}

impl Connection for RouteSender {
    fn send(&mut self, body: &[u8], headers: &dyn Headers) -> Verdict {
        self.sender.send(body, Forwarded::pick(&self.forwarding, headers))
    }

    fn last_left_out(&self) -> u64 {
        self.sender.last_left_out()
    }

    fn last_status(&self) -> Option<u16> {
        self.sender.last_status()
    }

    fn last_result(&self) -> AcceptResult {
        self.sender.last_result()
    }

    fn abort_handle(&self) -> Abort {
        let handle = self.sender.abort_handle();
        Box::new(move || handle.abort())
    }
}
