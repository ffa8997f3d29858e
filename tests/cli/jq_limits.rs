//! Expressions that run or grow too far.
