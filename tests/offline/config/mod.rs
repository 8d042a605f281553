//! Flags, config and swaps.

mod bad_input;
mod check;
mod placement;
mod reload;
mod rollout;
