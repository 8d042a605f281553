//! CDI spec files.
