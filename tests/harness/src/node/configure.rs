//! Writes a cluster's credentials and configuration into its folder.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Options;
use super::namespaces::{API_SERVICE_ADDRESS, node_address, node_name};
use super::programs::Programs;
use crate::command::CommandExt;

/// The one image that every node has. It also serves as the pause container.
pub const BUSYBOX: &str = "localhost/busybox:test";

pub fn write_all(folder: &Path, options: &Options, programs: &Programs) -> Result<()> {
    write_certificates(folder)?;
    write_busybox_image(folder, programs)?;
    let mut tokens = write_kubeconfig(folder, "admin", "admin", "system:masters")?;
    for node in 0..options.nodes {
        let name = node_name(node);
        tokens += &write_kubeconfig(
            folder,
            &name,
            &format!("system:node:{name}"),
            "system:nodes",
        )?;
        let own = folder.join(name);
        fs::write(
            own.join("kubelet.json"),
            kubelet_config(node, options).to_string(),
        )?;
        fs::write(
            own.join("containerd.toml"),
            containerd_config(&own, options, programs),
        )?;
        fs::create_dir(own.join("cni"))?;
        fs::write(own.join("cni/pods.conflist"), pod_network(node).to_string())?;
    }
    Ok(fs::write(folder.join("tokens.csv"), tokens)?)
}

/// The server's certificate is not its own CA, since rustls refuses that.
fn write_certificates(folder: &Path) -> Result<()> {
    let certificate = |name: &str| {
        let mut openssl = Command::new("openssl");
        openssl
            .current_dir(folder)
            .args(["req", "-x509", "-nodes", "-days", "7"]);
        openssl.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        openssl.args([
            "-subj",
            &format!("/CN={name}"),
            "-keyout",
            &format!("{name}.key"),
            "-out",
            &format!("{name}.crt"),
        ]);
        openssl
    };
    certificate("ca").read()?;
    let addresses = format!(
        "subjectAltName=IP:127.0.0.1,IP:{},IP:{API_SERVICE_ADDRESS}",
        node_address(0)
    );
    let mut server = certificate("server");
    server.args([
        "-CA",
        "ca.crt",
        "-CAkey",
        "ca.key",
        "-addext",
        "basicConstraints=CA:FALSE",
    ]);
    server.args(["-addext", &addresses]).read().map(drop)
}

/// Gives the user's line of the API server's token file.
fn write_kubeconfig(folder: &Path, name: &str, user: &str, group: &str) -> Result<String> {
    let mut token = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut token)?;
    let token = hex::encode(token);
    fs::write(
        folder.join(format!("{name}.kubeconfig")),
        kubeconfig(folder, &token).to_string(),
    )?;
    Ok(format!("{token},{user},{user},{group}\n"))
}

pub fn kubeconfig(folder: &Path, token: &str) -> Value {
    let cluster =
        json!({"server": "https://127.0.0.1:443", "certificate-authority": folder.join("ca.crt")});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    })
}

fn kubelet_config(node: usize, options: &Options) -> Value {
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": node_address(node),
        "healthzPort": 0,
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        // A failed prepare is retried at the next sync, by default over a minute later.
        "syncFrequency": "1s",
        // The machine is not the kubelet's to manage, or to judge.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "failSwapOn": false,
        "failCgroupV1": false,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    });
    for (field, value) in &options.kubelet_config {
        config[field] = value.clone();
    }
    config
}

fn containerd_config(node_folder: &Path, options: &Options, programs: &Programs) -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
enable_cdi = {cdi}
device_ownership_from_security_context = true
disable_apparmor = true
disable_hugetlb_controller = true
# Lowering a score takes CAP_SYS_RESOURCE, which root in a container often lacks.
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {plugins:?}
conf_dir = {networks:?}

[plugins."io.containerd.nri.v1.nri"]
disable = {no_nri}
"#,
        no_nri = !options.nri,
        cdi = options.cdi,
        plugins = programs.cni,
        networks = node_folder.join("cni"),
    )
}

fn pod_network(node: usize) -> Value {
    let subnet = format!("10.{}.0.0/16", 91 + node);
    let addresses =
        json!({"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]});
    json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]})
}

/// Writes `busybox.tar` in the layout of `docker save`.
fn write_busybox_image(folder: &Path, programs: &Programs) -> Result<()> {
    let image = folder.join("image");
    let (bin, busybox) = (image.join("root/bin"), programs.file("busybox")?);
    fs::create_dir_all(&bin)?;
    fs::create_dir(image.join("root/tmp"))?;
    fs::copy(&busybox, bin.join("busybox"))?;
    for applet in Command::new(&busybox)
        .arg("--list")
        .read()?
        .lines()
        .filter(|name| *name != "busybox")
    {
        symlink("busybox", bin.join(applet))?;
    }
    let tar = |arguments: &[&str]| {
        Command::new("tar")
            .current_dir(&image)
            .args(arguments)
            .read()
    };
    tar(&["-cf", "layer.tar", "-C", "root", "."])?;

    let layer = hex::encode(Sha256::digest(fs::read(image.join("layer.tar"))?));
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep inf & wait"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer}")]},
    });
    let manifest =
        json!([{"Config": "config.json", "RepoTags": [BUSYBOX], "Layers": ["layer.tar"]}]);
    fs::write(image.join("config.json"), config.to_string())?;
    fs::write(image.join("manifest.json"), manifest.to_string())?;
    tar(&[
        "-cf",
        "../busybox.tar",
        "manifest.json",
        "config.json",
        "layer.tar",
    ])
    .map(drop)
}
