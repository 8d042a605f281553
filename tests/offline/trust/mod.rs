//! What may run and what may be applied: signatures, pins, the record of changes, and the webhook.

mod changes;
mod chart;
mod hosts;
pub mod signer;
mod validate;
mod verify;
mod webhook;

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "no {words:?} in: {message}");
}
