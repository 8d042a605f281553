//! `wasdra:resume`.

pub use bindings::wasdra::resume::resume::not_finished;

mod bindings {
    include!("generated/resume.rs");
}
