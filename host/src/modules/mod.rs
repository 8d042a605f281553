//! Finds the bytes of a module.
