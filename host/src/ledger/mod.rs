//! What is prepared, on disk.
