//! check, inspect and capture.
