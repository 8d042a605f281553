//! Host devices and node features.
