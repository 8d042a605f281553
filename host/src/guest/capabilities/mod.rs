//! What a guest can do beyond computing.

pub mod files;
pub mod grants;
pub mod imports;
pub mod mounts;
