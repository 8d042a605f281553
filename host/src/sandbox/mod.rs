//! Runs guests within their limits and grants.
