//! The features and versions of DRA.
