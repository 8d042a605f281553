//! Node labels from guests.
