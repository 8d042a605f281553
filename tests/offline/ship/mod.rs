//! Registries and metrics.
