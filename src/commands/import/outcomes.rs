//! What becomes of a record that fails: retries, timeouts and the dead-letter topic.

use super::document::Text;
use super::secrets::has_placeholder;
use super::sink::{Product, Sink};

/// Of `retry.max`, in milliseconds.
const DEFAULT_MOST_WAIT: u32 = 30_000;

pub fn translate(sink: &mut Sink) {
    sink.out.heading("Records that fail.");
    policy(sink);
    retries(sink);
}

/// Records are discarded only where the sink discards both those that it can't read, and those that
/// the server refuses. Connect's `errors.tolerance` covers only the first.
fn policy(sink: &mut Sink) {
    const TOPIC: &str = "errors.deadletterqueue.topic.name";
    let tolerance = sink.choice("errors.tolerance", &["none", "all"]);
    let is_tolerant = tolerance.map_or(sink.is_cloud, |tolerance| tolerance == "all");
    let on_error = sink.choice("behavior.on.error", &["fail", "log", "ignore"]);
    let has_error_topic = sink.config.has("reporter.error.topic.name") || sink.is_cloud;
    let skips_refusals = match sink.product {
        Product::Aiven => sink.is_true("errors.log.enable"),
        _ => matches!(on_error, Some("log" | "ignore")),
    };
    let topic = sink.take(TOPIC).filter(|topic| !has_placeholder(topic));
    let advice =
        "Here a bad record halts the connector; duraton.poisonTopic would keep it and go on";
    match topic {
        Some(topic) if is_tolerant => {
            sink.out.set_literal("onPoison", "commit-and-produce");
            let topic = sink.plain(TOPIC, &topic);
            return sink.out.set("poisonTopic", &topic);
        }
        None if is_tolerant && skips_refusals && !has_error_topic => {
            sink.out.comment("The sink discards them too. A poisonTopic would keep them.");
            return sink.out.set_literal("onPoison", "commit-and-log");
        }
        Some(_) => {
            sink.note(TOPIC, &format!("without errors.tolerance=all the sink stops. {advice}"))
        }
        None if has_error_topic && (is_tolerant || skips_refusals) => {
            sink.out.note(format!("the sink keeps failures in topics of its own. {advice}"));
        }
        None if is_tolerant => sink.note(
            "errors.tolerance",
            &format!("the sink skips what it can't read, but stops at a refused request. {advice}"),
        ),
        None if skips_refusals && sink.product != Product::Aiven => sink.note(
            "behavior.on.error",
            &format!("the sink skips a refused request, but stops at what it can't read. {advice}"),
        ),
        None => sink
            .out
            .comment("Stop at one, as the sink does. A poisonTopic would keep it and go on."),
    }
    sink.out.set_literal("onPoison", "halt");
}

fn number(sink: &mut Sink, key: &str) -> Option<u32> {
    let number = sink.take(key)?.parse().ok().filter(|number| *number > 0);
    if number.is_none() {
        sink.note(key, "it is no number above 0, so the default holds");
    }
    number
}

fn duration(millis: u64) -> String {
    if millis.is_multiple_of(1_000) {
        format!("{}s", millis / 1_000)
    } else {
        format!("{millis}ms")
    }
}

fn retries(sink: &mut Sink) {
    let in_seconds = number(sink, "http.timeout").map(|seconds| u64::from(seconds) * 1_000);
    if let Some(millis) = number(sink, "http.request.timeout.ms").map(u64::from).or(in_seconds) {
        sink.out.set_literal("requestTimeout", &duration(millis));
    }
    let least = number(sink, "retry.backoff.ms");
    let most = number(sink, "errors.retry.delay.max.ms");
    // Each of the two must also fit the other's default.
    if let Some(least) = least.or(most.filter(|most| *most < 500)) {
        sink.out.set_literal("retry.min", &duration(least.into()));
    }
    if let Some(most) = most.or(least.filter(|least| *least > DEFAULT_MOST_WAIT)) {
        sink.out.set_literal("retry.max", &duration(most.max(least.unwrap_or(0)).into()));
    }
    for key in ["max.retries", "errors.retry.timeout"] {
        if sink.take(key).is_some() {
            sink.note(key, "a failure that may pass is retried without limit");
        }
    }
    let codes = sink.config.take_list(sink.key("retry.on.status.codes"));
    if codes.iter().any(|code| code.starts_with('4') && code.contains('-')) {
        let text = "a range would be retried for ever, so a 4xx about the record makes it poison; \
            list exceptions in duraton.retry.statuses";
        sink.note("retry.on.status.codes", text);
    }
    let is_refusal =
        |code: &&String| code.parse().is_ok_and(|code: u16| (400..500).contains(&code));
    let statuses = Vec::from_iter(codes.iter().filter(is_refusal).map(|code| Text::literal(code)));
    if !statuses.is_empty() {
        sink.out.set_all("retry.statuses", &statuses);
    }
}
