//! One driver's devices, and the life of its claims.
