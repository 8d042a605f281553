//! YAML and JSON as people write them.
