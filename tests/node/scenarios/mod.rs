//! Pods, faults and restarts.
