//! The life of a claim.

pub mod cdi;
pub mod ledger;
