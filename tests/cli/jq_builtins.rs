//! jq's functions.
