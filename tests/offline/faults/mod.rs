//! Faults and the admin socket.
