//! Carries out a policy's decisions, and keeps the journal of calls.
