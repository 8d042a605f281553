//! The binary, run in a temporary folder.
