//! Finds the API server, and sets up the connections to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A load balancer that fails over, or a firewall that forgets a connection, sends no word of it.
/// With these TCP keep-alives the kernel notices within 30 seconds.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEP_ALIVE_PROBES: u32 = 3;

/// Makes a client from `kubeconfig`, else `KUBECONFIG`, else the pod's service account. It blocks,
/// since it reads files and may run a credential plugin.
pub fn build(kubeconfig: Option<PathBuf>, context: Option<String>) -> Result<kube::Client> {
    // This fails only if a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is far smaller"
    )]
    rustls::crypto::ring::default_provider()
        .install_default()
        .ok();
    let files = kubeconfig
        .map(PathBuf::into_os_string)
        .or_else(|| std::env::var_os("KUBECONFIG"))
        .filter(|files| !files.is_empty());
    let config = match files {
        Some(files) => read_kubeconfig(std::env::split_paths(&files), context)
            .with_context(|| format!("cannot use the kubeconfig {}", files.display()))?,
        None => kube::Config::incluster().map_err(|error| {
            anyhow!("no cluster to talk to: give --kubeconfig, set KUBECONFIG, or run in a pod ({error})")
        })?,
    };
    if config.proxy_url.is_some() {
        tracing::warn!("proxies are not supported: connecting straight to the API server");
    }
    with_keep_alives(config).context("cannot set up a client for the API server")
}

fn read_kubeconfig(
    files: impl Iterator<Item = PathBuf>,
    context: Option<String>,
) -> Result<kube::Config> {
    let mut merged = Kubeconfig::default();
    for file in files.filter(|file| !file.as_os_str().is_empty()) {
        merged = merged.merge(Kubeconfig::read_from(file)?)?;
    }
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let config = kube::Config::from_custom_kubeconfig(merged, &options);
    Ok(tokio::runtime::Handle::current().block_on(config)?)
}

/// kube's own client has no setting for keep-alives, so this puts one together from its layers.
/// It does not retry, because only the caller knows how long it can afford to.
fn with_keep_alives(config: kube::Config) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEP_ALIVE_AFTER));
    tcp.set_keepalive_interval(Some(KEEP_ALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEP_ALIVE_PROBES));
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}
