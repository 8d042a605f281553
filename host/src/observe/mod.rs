//! Metrics and health endpoints.
