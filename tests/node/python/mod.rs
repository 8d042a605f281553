//! A driver written in Python.
