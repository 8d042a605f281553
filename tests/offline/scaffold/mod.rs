//! New projects and the tutorial.
