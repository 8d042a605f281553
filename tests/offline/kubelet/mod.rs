//! Registration and DRA over sockets.
