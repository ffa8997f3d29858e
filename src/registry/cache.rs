//! Values by key, bounded in number and in bytes. A hit takes only a shared lock.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};

pub(super) struct Cache<K, T> {
    max_entries: usize,
    max_bytes: usize,
    held: RwLock<Held<K, T>>,
}

struct Held<K, T> {
    entries: HashMap<K, Entry<T>>,
    /// The next to be considered for eviction comes first.
    queue: VecDeque<K>,
    bytes: usize,
}

struct Entry<T> {
    value: T,
    bytes: usize,
    /// Spares the entry once. An exact order of use would need a write on every hit.
    used: AtomicBool,
}

impl<K: Clone + Eq + Hash, T: Clone> Cache<K, T> {
    pub(super) fn new(max_entries: usize, max_bytes: usize) -> Self {
        let held = Held { entries: HashMap::new(), queue: VecDeque::new(), bytes: 0 };
        Self { max_entries, max_bytes, held: RwLock::new(held) }
    }

    pub(super) fn get(&self, key: &K) -> Option<T> {
        let held = self.held.read().unwrap_or_else(PoisonError::into_inner);
        let entry = held.entries.get(key)?;
        if !entry.used.load(Ordering::Relaxed) {
            entry.used.store(true, Ordering::Relaxed);
        }
        Some(entry.value.clone())
    }

    /// `key` must not be there already.
    pub(super) fn put(&self, key: K, value: T, bytes: usize) {
        let held = &mut *self.held.write().unwrap_or_else(PoisonError::into_inner);
        while (held.entries.len() >= self.max_entries || held.bytes + bytes > self.max_bytes)
            && let Some(oldest) = held.queue.pop_front()
        {
            if held.entries.get(&oldest).is_some_and(|e| e.used.swap(false, Ordering::Relaxed)) {
                held.queue.push_back(oldest);
            } else if let Some(evicted) = held.entries.remove(&oldest) {
                held.bytes -= evicted.bytes;
            }
        }
        held.entries.insert(key.clone(), Entry { value, bytes, used: AtomicBool::new(false) });
        held.queue.push_back(key);
        held.bytes += bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_bounds_hold_and_what_is_in_use_stays() {
        for (bytes, kept) in [(1, vec![0, 7, 8, 9]), (30, vec![0, 8, 9])] {
            let cache = Cache::new(4, 100);
            for id in 0..10 {
                cache.put(id, id, bytes);
                assert_eq!(cache.get(&0), Some(0));
            }
            assert_eq!(Vec::from_iter((0..10).filter_map(|id| cache.get(&id))), kept);
        }
    }
}
