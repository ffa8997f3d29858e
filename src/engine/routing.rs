//! The settings in force, with what carries each route out. A reload puts another in its place.

use std::sync::Arc;

use super::limits::Limits;
use super::ports::{Cluster, Delivery, PoisonLog, Ports};
use super::settings::{RouteSettings, Settings};
use crate::record::Partition;

pub struct Routing {
    pub settings: Arc<Settings>,
    pub cluster: Arc<dyn Cluster>,
    pub poison_log: PoisonLog,
    /// Rises with each reload that needs new Kafka clients.
    pub generation: u64,
    pub routes: Routes,
}

pub struct Routes(Vec<Arc<Route>>);

pub struct Route {
    pub settings: RouteSettings,
    pub process: Arc<Settings>,
    pub delivery: Arc<dyn Delivery>,
    pub limits: Limits,
    /// That of its [`Routing`].
    pub generation: u64,
}

impl Routing {
    pub fn new(settings: Settings, ports: Ports) -> Self {
        Self::after(&Routes(Vec::new()), 0, settings, ports)
    }

    /// What a reload leads to. `chosen` are the partitions that the group reads now.
    pub fn next(&self, settings: Settings, ports: Ports, chosen: &[Partition]) -> Self {
        let is_transactional = |settings: &Settings, partition: &Partition| {
            settings.route(&partition.topic).is_some_and(|route| route.poison_exactly_once)
        };
        let old = &*self.settings;
        // Only an assignment fences a partition's transactional id, and fetch sizes follow the buffer.
        let keeps_clients = Arc::ptr_eq(&self.cluster, &ports.cluster)
            && old.source.chooses_as(&settings.source)
            && old.buffer_memory == settings.buffer_memory
            && old.uses_transactions() == settings.uses_transactions()
            && chosen.iter().all(|it| is_transactional(old, it) == is_transactional(&settings, it));
        Self::after(&self.routes, self.generation + u64::from(!keeps_clients), settings, ports)
    }

    fn after(earlier: &Routes, generation: u64, settings: Settings, ports: Ports) -> Self {
        let (Ports { cluster, deliveries, poison_log }, settings) = (ports, Arc::new(settings));
        let routes = earlier.next(generation, &settings, deliveries);
        Self { settings, cluster, poison_log, generation, routes }
    }
}

impl Routes {
    pub fn new(settings: Settings, deliveries: Vec<Arc<dyn Delivery>>) -> Self {
        Self(Vec::new()).next(0, &Arc::new(settings), deliveries)
    }

    fn next(
        &self,
        generation: u64,
        process: &Arc<Settings>,
        deliveries: Vec<Arc<dyn Delivery>>,
    ) -> Self {
        let routes = process.routes.iter().zip(deliveries).map(|(settings, delivery)| {
            let same = self.0.iter().find(|route| route.settings.name == settings.name);
            let limits = Limits::new(settings.speed, same.map(|route| &route.limits));
            let (settings, process) = (settings.clone(), process.clone());
            Arc::new(Route { settings, process, delivery, limits, generation })
        });
        Self(routes.collect())
    }

    pub fn of(&self, topic: &str) -> Option<&Arc<Route>> {
        self.0.iter().find(|route| route.settings.takes(topic))
    }
}
