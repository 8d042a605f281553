//! What the offline tests share.

pub mod fake_api;
pub mod host;
pub mod port;
