//! Flags, config and swaps.
