//! The conformance suite for guests.
