//! The code generated from `proto/`. Only this module's parent, the rehearsal and tests use it.

macro_rules! generated {
    ($($file:ident: $package:literal,)*) => {$(
        #[allow(clippy::all, reason = "generated")]
        pub mod $file {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($file), "/", $package, ".rs"));
        }
    )*};
}

generated! {
    device_plugin: "v1beta1",
    dra_v1: "k8s.io.kubelet.pkg.apis.dra.v1",
    dra_v1beta1: "k8s.io.kubelet.pkg.apis.dra.v1beta1",
    health_v1: "v1",
    health_v1alpha1: "v1alpha1",
    nri: "nri",
    pod_resources: "v1",
    registration: "pluginregistration",
}
