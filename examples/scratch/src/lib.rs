//! A scratch folder for each claim.
