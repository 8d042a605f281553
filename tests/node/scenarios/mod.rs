//! The main job, and the scenarios with which Kubernetes tests its own kubelet. Every fault is
//! caused and watched through the command line.

mod grpc_versions;
mod main_job;
mod one_driver;
mod registration;
mod sim;
mod slices;
mod two_drivers;
