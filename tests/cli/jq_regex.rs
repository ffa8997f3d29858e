//! jq's regular expressions.
