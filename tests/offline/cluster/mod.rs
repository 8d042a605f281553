//! The API server, played by a fake.
