//! Generated programs, through the binary and through real jq.
