//! No driver can stall, starve or endanger another.

mod limits;
mod loading;
mod overlap;
mod queues;
mod writable_mounts;
