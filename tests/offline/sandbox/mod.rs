//! Limits and grants.
