//! Upgrades and lost claims.
