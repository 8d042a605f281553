//! Misbehaving guests against made-up trees.

mod cage;
mod code;
mod edits;
mod files;
mod host;
mod isolated;
mod limits;
mod loading;
