//! State that heals, and errors that must not be taken for answers.

mod devices;
mod peers;
mod state;
mod warnings;
