//! Runs the configured drivers, and replaces them.
