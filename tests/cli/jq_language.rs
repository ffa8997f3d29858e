//! jq's operators, paths and numbers.
