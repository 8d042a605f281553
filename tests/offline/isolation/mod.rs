//! No driver can stall, starve or endanger another.

mod limits;
mod loading;
mod queues;
mod writable_mounts;
