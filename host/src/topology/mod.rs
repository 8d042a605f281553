//! CPUs and devices by NUMA zone.
