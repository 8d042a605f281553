//! The admin socket, through which commands reach a running host.
