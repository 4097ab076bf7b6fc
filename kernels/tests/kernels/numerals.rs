//! Casts between strings and numbers.
