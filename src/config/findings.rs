//! What was wrong with the settings, gathered so that one run reports all of it.

use std::path::Path;

/// A file with this many mistakes is likely the wrong file, and each costs a search for advice.
const MOST_REFUSALS: usize = 50;

/// Each entry is a whole message, and is free of secrets.
#[derive(Debug, Default)]
pub struct Findings {
    /// Any of these stops the start.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
}

/// Whether a file has drawn so many refusals that the rest of it is not worth reading.
pub(super) fn is_enough(refusals: &[String]) -> bool {
    refusals.len() >= MOST_REFUSALS
}

/// The last refusal of a file that is not read to its end.
pub(super) fn given_up(path: &Path) -> String {
    format!("{} has too many mistakes to list; check that it is the right file", path.display())
}

/// The candidate that `typed` is most likely a misspelling of, if any is close.
pub fn nearest<T: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let fold = |text: &str| text.to_lowercase().replace(['_', '-'], ".");
    let typed = fold(typed);
    candidates
        .into_iter()
        // Comparing takes time and memory for each pair of characters.
        .filter(|name| typed.len() <= 8 * name.as_ref().len())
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
