//! What was wrong with the settings, gathered so that one run reports all of it.

/// Each entry is a whole message, and is free of secrets.
#[derive(Debug, Default)]
pub struct Findings {
    /// Any of these stops the start.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

/// The candidate that `typed` is most likely a misspelling of, if any is close.
pub fn nearest<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let fold = |text: &str| text.to_lowercase().replace(['_', '-'], ".");
    let typed = fold(typed);
    candidates
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, &fold(name.as_ref())), name))
        .filter(|(likeness, _)| *likeness >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// A value as a message shows it, cut short so that the remedy stays in sight.
pub(super) fn quoted(value: &str) -> String {
    match value.char_indices().nth(120) {
        Some((end, _)) => format!("'{}...'", &value[..end]),
        None => format!("'{value}'"),
    }
}
