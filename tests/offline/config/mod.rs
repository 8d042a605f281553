//! Flags, config and swaps.

mod bad_input;
mod reload;
