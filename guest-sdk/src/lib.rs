//! Write a wasdra guest in Rust.
