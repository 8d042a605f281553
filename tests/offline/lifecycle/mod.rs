//! Crashes, reboots and upgrades.
