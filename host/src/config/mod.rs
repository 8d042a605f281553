//! The file given to `--config`.
