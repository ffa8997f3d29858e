//! Hashes, and the raw key and headers.
