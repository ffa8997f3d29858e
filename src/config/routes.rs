//! Resolves each route, with the top level for its defaults, and refuses routes that clash. A config
//! that lists none is one route.

use std::sync::Arc;

use super::endpoints::{self, Destination, SchemaRegistry};
use super::forwarding::{Forwarding, forwarding};
use super::reader::{Effective, Findings, Reader, effective_in, nearest, replaced_lists};
use super::setting::{Setting, Subject};
use super::settings::*;
use super::typed::{Layer, Needs, Typed, TypedRoute, Written};
use super::{engine, shape, values};
use crate::engine::{RouteSettings, Subscription};
use crate::event::Shape;

#[derive(Clone, Debug)]
pub struct Route {
    pub engine: RouteSettings,
    pub destination: Destination,
    pub shape: Shape,
    pub forwarding: Arc<Forwarding>,
    /// Set when the value's or the key's format is `registry`, or is `auto` and a URL is given.
    pub schema_registry: Option<SchemaRegistry>,
    written: Written,
}

impl Route {
    /// Whether one client would do for both.
    pub fn has_destination_of(&self, other: &Self) -> bool {
        let matters = |it: &Setting| {
            it.subject == Subject::Duraton
                || [&RETRY_STATUSES, &POISON_STATUSES, &LOG_PAYLOADS].contains(&it)
        };
        !self.written.changed(&other.written).any(matters)
    }

    pub fn has_registry_of(&self, other: &Self) -> bool {
        self.schema_registry.is_some() == other.schema_registry.is_some()
            && !self.written.changed(&other.written).any(|it| it.subject == Subject::Registry)
    }
}

pub(super) struct Routes {
    /// Those that `--route` chooses, or else all. `None` if one can't be resolved.
    pub chosen: Option<Vec<Route>>,
    /// What they read between them.
    pub topics: Subscription,
    pub effective: Vec<Effective>,
}

/// A route, as far as the others need to know it.
struct Draft<'a> {
    reader: Reader<'a>,
    is_chosen: bool,
    topics: Subscription,
    poison_topic: Option<String>,
}

pub(super) fn resolve(top: &mut Reader) -> Routes {
    let listed = &top.typed.routes;
    refuse_at_top_level(top);
    let wanted = &top.typed.chosen_routes;
    let is_chosen = |name: &str| wanted.is_empty() || wanted.iter().any(|it| it == name);
    let mut texts = Vec::from_iter(listed.iter().map(|route| {
        let (typed, findings) = typed_for(route, top.typed, is_chosen(&route.name));
        (typed, findings, Some(route.name.as_str()))
    }));
    if texts.is_empty() {
        texts.push((top.typed.clone(), Findings::default(), None));
    }
    let mut drafts = Vec::new();
    for (typed, findings, route) in &mut texts {
        let mut reader = Reader { typed, findings: std::mem::take(findings), route: *route };
        let poison_topic = reader.one(&POISON_TOPIC, values::topic);
        let topics = engine::subscription(&mut reader);
        drafts.push(Draft { reader, is_chosen: route.is_none_or(is_chosen), topics, poison_topic });
    }
    refuse_clashes(top, &mut drafts);

    let (mut chosen, mut topics, mut effective) = (Vec::new(), Subscription::default(), Vec::new());
    let mut earlier = Vec::new();
    for (place, draft) in drafts.iter_mut().enumerate() {
        for pattern in &mut draft.topics.patterns {
            let alone = Arc::new(pattern.clone());
            pattern.earlier.clone_from(&earlier);
            earlier.push(alone);
        }
        if draft.is_chosen {
            topics.listed.extend(draft.topics.listed.clone());
            topics.patterns.extend(draft.topics.patterns.clone());
            chosen.push(route(draft));
            effective.extend(
                listed.get(place).into_iter().flat_map(|it| effective_in(it, draft.reader.typed)),
            );
        }
    }
    let has_copies = |it: &Draft| it.is_chosen && it.reader.is_given(&POISON_TOPIC);
    if top.typed.needs == Needs::Copies && !drafts.iter().any(has_copies) {
        top.refuse_value(&POISON_TOPIC, "name the topic that holds the copies");
    }
    gather(top, &drafts);
    Routes { chosen: chosen.into_iter().collect(), topics, effective }
}

fn route(Draft { reader, topics, poison_topic, .. }: &mut Draft) -> Option<Route> {
    // No `?` until everything is read, or the first problem would hide the rest.
    let destination = endpoints::destination(reader);
    let shape = shape::shape(reader);
    let forwarding = forwarding(reader, destination.as_ref().map_or(&[], |it| &it.headers));
    let schema_registry = endpoints::registry(reader);
    let on_poison = engine::on_poison(reader, poison_topic.clone());
    let poison_exactly_once = engine::exactly_once(reader, on_poison.as_ref());
    let backoff = engine::backoff(reader);
    let stall_warning = reader.one(&STALL_WARNING, values::duration);
    let hold_after = reader.one(&HOLD_AFTER, values::count_or_never);
    let max_consecutive_poison = reader.one(&MAX_CONSECUTIVE_POISON, values::count);
    let speed = engine::speed(reader);
    let (destination, shape, forwarding) = (destination?, shape?, Arc::new(forwarding?));
    let engine = RouteSettings {
        name: reader.route.map(str::to_owned),
        topics: topics.clone(),
        on_poison: on_poison?,
        poison_exactly_once,
        hold_after: hold_after?,
        max_consecutive_poison,
        backoff: backoff?,
        stall_warning: stall_warning?,
        speed: speed?,
        has_dedupe_template: shape.dedupe_id.is_some(),
        url: destination.url.address.clone(),
    };
    Some(Route {
        engine,
        destination,
        shape,
        forwarding,
        schema_registry,
        written: reader.typed.written(),
    })
}

/// Whether a route that gives `own` must do without the top level's `default`, so that a credential
/// goes only to the server that it was written for, and only one is sent.
fn displaces(own: &Setting, default: &Setting) -> bool {
    let is_in = |list: &[&Setting]| list.contains(&default);
    let is_oauth = default.flag.contains("oauth-");
    let is_login = is_oauth
        || is_in(&[&API_KEY, &API_KEY_FILE, &REGISTRY_LOGIN, &REGISTRY_LOGIN_FILE])
        || is_in(&[&REGISTRY_TOKEN, &REGISTRY_TOKEN_FILE]);
    let is_shown = is_in(&[&HTTP_HEADER, &CERT_FILE, &KEY_FILE])
        || is_in(&[&REGISTRY_HEADER, &REGISTRY_CERT_FILE, &REGISTRY_KEY_FILE]);
    let logins = [
        &API_KEY,
        &API_KEY_FILE,
        &OAUTH_TOKEN_URL,
        &REGISTRY_LOGIN,
        &REGISTRY_LOGIN_FILE,
        &REGISTRY_TOKEN,
        &REGISTRY_TOKEN_FILE,
        &REGISTRY_OAUTH_TOKEN_URL,
    ];
    own.subject == default.subject
        && match [&URL, &REGISTRY_URL].contains(&own) {
            true => is_login || is_shown,
            false => is_login && logins.contains(&own),
        }
}

/// The settings as one route sees them. Of one that is not chosen, only the topics count.
fn typed_for(route: &TypedRoute, top: &Typed, is_chosen: bool) -> (Typed, Findings) {
    let (mut typed, mut findings) = (top.without_routes(), Findings::default());
    let gives =
        |setting: &&&Setting| route.sections.iter().any(|it| it.given.contains_key(setting.flag));
    let own = Vec::from_iter(ALL.iter().filter(gives));
    for default in ALL.iter().filter(|default| own.iter().any(|own| displaces(own, default))) {
        typed.given.remove(default.flag);
    }
    for (place, section) in route.sections.iter().enumerate() {
        typed.lay(section, Layer::Route(place));
    }
    for setting in own {
        let mut flags =
            top.all(setting).iter().filter(|it| it.layer == Layer::CommandLine).peekable();
        let names_server =
            matches!(setting.subject, Subject::Duraton | Subject::Registry | Subject::Kafka);
        if flags.peek().is_none() || !is_chosen {
            continue;
        } else if top.chosen_routes.is_empty() || names_server {
            findings.warnings.push(format!("{setting} from the command line is only a default, and the config file sets its own"));
        } else {
            flags.for_each(|flag| typed.add(setting, flag.in_layer(Layer::ForRoute)));
        }
    }
    if !is_chosen {
        typed.keep_only(&[&TOPICS, &TOPIC_PATTERN, &EXCLUDE_TOPICS, &POISON_TOPIC, &CONTROL_TOPIC]);
    }
    findings.refusals = typed.expand();
    for url in [&URL, &REGISTRY_URL].into_iter().filter(|_| is_chosen) {
        let place = route.sections.iter().rposition(|it| it.given.contains_key(url.flag));
        if place.is_some_and(|at| typed.all(url).iter().all(|it| it.layer < Layer::Route(at))) {
            findings.refusals.push(format!(
                "{url} is empty, so the route's records and credentials would go to another \
                 server; give it a value, or take it out"
            ));
        }
    }
    if !top.chosen_routes.is_empty() {
        let known = replaced_lists(top);
        findings
            .warnings
            .extend(replaced_lists(&typed).into_iter().filter(|it| !known.contains(it)));
    }
    (typed, findings)
}

fn refuse_at_top_level(top: &mut Reader) {
    let names = Vec::from_iter(top.typed.routes.iter().map(|route| route.name.as_str()));
    for name in top.typed.chosen_routes.iter().filter(|name| !names.contains(&name.as_str())) {
        let advice = match nearest(name, &names) {
            _ if names.is_empty() => "the settings have no duraton.routes".into(),
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("the routes are {}", names.join(", ")),
        };
        top.refuse(format!("--route names no route; {advice}"));
    }
    if let Some(topics) = top.first_given(&[&TOPICS, &TOPIC_PATTERN]).filter(|_| !names.is_empty())
    {
        let why = "where there are routes, each names its own topics; move this into one, or for a \
                   command on some of them, give --route";
        top.refuse_value(topics, why);
    }
}

fn refuse_clashes(top: &mut Reader, drafts: &mut [Draft]) {
    for Draft { reader, topics, poison_topic, .. } in drafts.iter_mut() {
        poison_topic.iter().for_each(|topic| engine::refuse_poison_loop(reader, topic, topics));
        if reader.route.is_some() && reader.first_given(&[&TOPICS, &TOPIC_PATTERN]).is_none() {
            reader.refuse("there is nothing to read; give it topics or a topicPattern".into());
        }
    }
    for (place, ours) in drafts.iter().enumerate() {
        for (other, theirs) in drafts.iter().enumerate().filter(|(other, _)| *other != place) {
            let [we, they] = [ours, theirs].map(|it| it.reader.route.unwrap_or_default());
            let remedy = |topic: &String| match theirs.topics.listed.contains(topic) {
                true => format!("take it out of the topics of {they}"),
                false => format!("list it in the excludeTopics of {they}"),
            };
            let is_told_later =
                |topic: &&String| other < place && theirs.topics.listed.contains(*topic);
            let mut shared = ours.topics.listed.iter().filter(|it| theirs.topics.takes(it));
            if let Some(topic) = shared.find(|topic| !is_told_later(topic)) {
                top.refuse(format!(
                    "the topic {topic} is in the routes {we} and {they}, and can belong to only one; {}",
                    remedy(topic)
                ));
            }
            let is_read =
                |it: &&String| theirs.topics.takes(it) && ours.poison_topic != theirs.poison_topic;
            if let Some(topic) = ours.poison_topic.as_ref().filter(is_read) {
                top.refuse(format!(
                    "the route {they} would consume {topic}, the poison topic of the route {we}; {}",
                    remedy(topic)
                ));
            }
            if let ([first], [second]) = (&ours.topics.patterns[..], &theirs.topics.patterns[..])
                && place < other
                && first.text == second.text
                && first.excluded.is_subset(&second.excluded)
            {
                top.refuse(format!(
                    "the routes {we} and {they} have the same topicPattern, so {they} would get none of \
                     its topics; change one of them"
                ));
            }
        }
    }
}

/// Passes on the routes' findings, each once, with the routes that it is about unless that is all.
fn gather(top: &mut Reader, drafts: &[Draft]) {
    let said = |pick: fn(&Findings) -> &Vec<String>| {
        let mut all: Vec<(&String, Vec<&str>)> = Vec::new();
        for Draft { reader, .. } in drafts {
            for message in pick(&reader.findings) {
                match all.iter_mut().find(|(known, _)| *known == message) {
                    Some((_, routes)) => routes.extend(reader.route),
                    None => all.push((message, Vec::from_iter(reader.route))),
                }
            }
        }
        let told = all.into_iter().map(|(message, routes)| match &routes[..] {
            [route] => format!("in the route {route}, {message}"),
            _ if routes.is_empty() || routes.len() == drafts.len() => message.clone(),
            _ => format!("in the routes {}, {message}", routes.join(", ")),
        });
        Vec::from_iter(told)
    };
    said(|it| &it.refusals).into_iter().for_each(|refusal| top.refuse(refusal));
    said(|it| &it.warnings).into_iter().for_each(|warning| top.warn(warning));
}
