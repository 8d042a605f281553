//! The kubelet's side, played over real sockets.
