//! Host devices and node features, on made-up trees.
