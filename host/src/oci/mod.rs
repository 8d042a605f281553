//! Modules in registries.
