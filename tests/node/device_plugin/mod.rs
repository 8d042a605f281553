//! The device plugin API.
