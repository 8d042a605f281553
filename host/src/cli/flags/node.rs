//! The flags for what a host shows to the kubelet, and says about its node.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::adapters::{DevicePluginDir, EndpointArgs};
use crate::agent::labels::LabelArgs;
use crate::agent::topology::TopologyArgs;
use crate::model::parse_time;
use crate::model::text::quoted;

#[derive(clap::Args)]
#[command(next_help_heading = "Kubelet")]
pub struct EndpointFlags {
    /// Do not serve DRA gRPC v1
    #[arg(long, env = "WASDRA_NO_DRA_V1", value_parser = BoolishValueParser::new())]
    no_dra_v1: bool,

    /// Do not serve DRA gRPC v1beta1, which kubelets before 1.34 need
    #[arg(long, env = "WASDRA_NO_DRA_V1BETA1", value_parser = BoolishValueParser::new())]
    no_dra_v1beta1: bool,

    /// Do not serve DRA health v1
    #[arg(long, env = "WASDRA_NO_HEALTH_V1", value_parser = BoolishValueParser::new())]
    no_health_v1: bool,

    /// Do not serve DRA health v1alpha1, which kubelets before 1.37 use
    #[arg(long, env = "WASDRA_NO_HEALTH_V1ALPHA1", value_parser = BoolishValueParser::new())]
    no_health_v1alpha1: bool,

    /// File name of the DRA registration socket in plugins_registry. It needs an '@', so a name
    /// such as x.sock becomes x@reg.sock [default: <driver>@reg.sock]
    #[arg(long, env = "WASDRA_REGISTRATION_SOCKET", value_name = "NAME", value_parser = parse_socket_name)]
    registration_socket: Option<String>,

    /// Register device plugins through the kubelet's plugin watcher instead of its kubelet.sock
    #[arg(long, env = "WASDRA_DEVICE_PLUGIN_WATCHER", value_parser = BoolishValueParser::new())]
    device_plugin_watcher: bool,

    /// The folder with the kubelet's socket for device plugins [default: device-plugins in
    /// --kubelet-dir if a kubelet listens there, else /var/lib/kubelet/device-plugins]
    #[arg(long, env = "WASDRA_DEVICE_PLUGIN_DIR", value_name = "DIR", value_parser = |path: &str| std::path::absolute(path))]
    device_plugin_dir: Option<PathBuf>,
}

impl EndpointFlags {
    pub fn options(&self) -> EndpointArgs {
        EndpointArgs {
            no_dra_v1: self.no_dra_v1,
            no_dra_v1beta1: self.no_dra_v1beta1,
            no_health_v1: self.no_health_v1,
            no_health_v1alpha1: self.no_health_v1alpha1,
            registration_socket: self.registration_socket.clone(),
            device_plugin_watcher: self.device_plugin_watcher,
            device_plugin_dir: (self.device_plugin_dir.clone())
                .map_or(DevicePluginDir::WhereKubeletListens, DevicePluginDir::Given),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Node labels")]
pub struct LabelFlags {
    /// Node Feature Discovery's folder of feature files
    #[arg(long, env = "WASDRA_NFD_DIR", value_name = "DIR", default_value_os_t = LabelArgs::default().nfd_dir)]
    nfd_dir: PathBuf,

    /// Write labels straight to the Node instead of to a feature file
    #[arg(long, env = "WASDRA_LABEL_NODE", value_parser = BoolishValueParser::new())]
    label_node: bool,
}

impl LabelFlags {
    pub fn options(&self) -> LabelArgs {
        LabelArgs {
            nfd_dir: self.nfd_dir.clone(),
            label_node: self.label_node,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Topology")]
pub struct TopologyFlags {
    /// Publish the node's NodeResourceTopology
    #[arg(long, env = "WASDRA_PUBLISH_TOPOLOGY", value_parser = BoolishValueParser::new())]
    publish_topology: bool,

    /// How often to ask the kubelet what is in use [default: 15s]
    #[arg(long, env = "WASDRA_TOPOLOGY_INTERVAL", value_name = "TIME", value_parser = parse_time)]
    topology_interval: Option<Duration>,

    /// The kubelet's config file, for its topology policy [default: config.yaml in --kubelet-dir]
    #[arg(long, env = "WASDRA_KUBELET_CONFIG", value_name = "FILE")]
    kubelet_config: Option<PathBuf>,
}

impl TopologyFlags {
    pub fn options(&self) -> TopologyArgs {
        TopologyArgs {
            publish_topology: self.publish_topology,
            topology_interval: self.topology_interval,
            kubelet_config: self.kubelet_config.clone(),
        }
    }
}

fn parse_socket_name(name: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    // The kubelet skips hidden files, and what follows the `@` is taken for a host name.
    if name.is_empty()
        || name.starts_with('.')
        || name.ends_with('@')
        || !name.chars().all(is_plain)
    {
        return Err(format!(
            "{} is not a file name such as gpu@reg.sock: use letters, digits, '-', '_', '.' and '@', \
             and no folder",
            quoted(name)
        ));
    }
    if name.contains('@') {
        return Ok(name.to_owned());
    }
    Ok(format!(
        "{}@reg.sock",
        name.strip_suffix(".sock").unwrap_or(name)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registration_socket_gets_its_at_sign_and_stays_in_its_folder() {
        assert_eq!(parse_socket_name("a@b.sock").unwrap(), "a@b.sock");
        assert_eq!(parse_socket_name("a.sock").unwrap(), "a@reg.sock");
        for bad in ["", ".a@b", "../a@b", "/a@b", "a@", "a@%2F", "a b"] {
            assert!(parse_socket_name(bad).is_err(), "{bad}");
        }
    }
}
