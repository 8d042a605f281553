//! `wasdra:resume`.

pub use bindings::wasdra::resume::resume::not_finished;

mod bindings {
    wit_bindgen::generate!({
        path: "wit/optional/resume.wit",
        inline: "package wasdra:sdk-resume; world resume-part { import wasdra:resume/resume@1.0.0; }",
        generate_all,
    });
}
