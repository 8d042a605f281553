//! Everything that goes through the API server.
