//! Has guests judge the parameters of claims, templates and classes before any pod depends on them.
//! `wasdra webhook` asks them for the API server, and `wasdra validate` for files.

mod objects;
mod review;
mod server;
mod tls;
mod validators;

pub use objects::Object;
pub use server::serve;
pub use tls::Certificate;
pub use validators::{Naming, Validators, Verdict};
