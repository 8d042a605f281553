//! The kubelet's sockets and protocols.
