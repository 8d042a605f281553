//! Real Kubernetes nodes for tests.
