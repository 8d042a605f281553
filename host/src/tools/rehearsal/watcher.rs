//! The plugin watcher, with the real one's rules, deadlines and `:authority`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;

use super::kubelet::Core;
use super::{Registered, device_manager};
use crate::adapters::client::{connect_as, failure, within};
use crate::adapters::proto::registration::registration_client::RegistrationClient;
use crate::adapters::proto::registration::{InfoRequest, RegistrationStatus};
use crate::os::backoff::Backoff;
use crate::os::socket::FileId;
use crate::os::watch::PathWatch;

const GET_INFO_TIME: Duration = Duration::from_secs(1);
const NOTIFY_TIME: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(500);
/// The real watcher goes on doubling up to two minutes, which no rehearsal wants to sit through.
const SLOWEST_RETRY: Duration = Duration::from_secs(2);

pub fn start(core: &Arc<Core>) -> Result<()> {
    let registry = core.dir.join("plugins_registry");
    fs::create_dir_all(&registry).with_context(|| format!("cannot make {}", registry.display()))?;
    let watch = PathWatch::names();
    let kubelet = core.clone();
    core.spawn(async move {
        let mut known = BTreeMap::<PathBuf, (FileId, AbortOnDropHandle<()>)>::new();
        loop {
            let (mut folders, mut found) = (Vec::new(), BTreeMap::new());
            scan(&registry, &mut folders, &mut found);
            for (gone, _) in known.extract_if(.., |path, (file, _)| found.get(path) != Some(file)) {
                deregister(&kubelet, &gone);
            }
            for (socket, file) in found {
                known.entry(socket.clone()).or_insert_with(|| {
                    let task = tokio::spawn(register(kubelet.clone(), socket));
                    (file, AbortOnDropHandle::new(task))
                });
            }
            // A folder that was not yet watched may have changed since the scan.
            if !watch.set(folders) {
                watch.changed().await;
            }
            watch.take();
        }
    });
    Ok(())
}

/// Finds every socket at or below `folder` whose name does not begin with a dot.
fn scan(folder: &Path, folders: &mut Vec<PathBuf>, found: &mut BTreeMap<PathBuf, FileId>) {
    folders.push(folder.to_owned());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            scan(&entry.path(), folders, found);
        } else if let Ok(Some(file)) = FileId::of_socket(&entry.path()) {
            found.insert(entry.path(), file);
        }
    }
}

/// Connects as the real watcher does, with the percent-encoded path as the authority.
/// A socket with no `@` in its name therefore fails here too.
pub async fn dial(socket: &Path) -> Result<Channel> {
    let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"-_.~@".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let authority: String = socket.as_os_str().as_bytes().iter().map(encode).collect();
    connect_as(socket, &authority).await
}

async fn register(core: Arc<Core>, socket: PathBuf) {
    let mut backoff = Backoff::new(FIRST_RETRY, SLOWEST_RETRY);
    let (mut client, plugin) = loop {
        match get_info(&socket).await {
            Ok(answered) => break answered,
            Err(error) => tracing::debug!(socket = %socket.display(), "GetInfo failed: {error:#}"),
        }
        tokio::time::sleep(backoff.next_wait()).await;
    };
    // After a refusal this socket is never tried again: the plugin must make a new one.
    let verdict = accept(&core, plugin).await;
    let status = RegistrationStatus {
        plugin_registered: verdict.is_ok(),
        error: verdict
            .err()
            .map(|error| format!("{error:#}"))
            .unwrap_or_default(),
    };
    let notified = async {
        client
            .notify_registration_status(status)
            .await
            .map_err(failure)
    };
    within(NOTIFY_TIME, notified).await.ok();
}

async fn get_info(socket: &Path) -> Result<(RegistrationClient<Channel>, Registered)> {
    let mut client = RegistrationClient::new(dial(socket).await?);
    let info = async { client.get_info(InfoRequest {}).await.map_err(failure) };
    let info = within(GET_INFO_TIME, info).await?.into_inner();
    let plugin = Registered {
        kind: info.r#type,
        name: info.name,
        socket: socket.to_owned(),
        endpoint: match info.endpoint.as_str() {
            "" => socket.to_owned(),
            endpoint => endpoint.into(),
        },
        versions: info.supported_versions,
    };
    Ok((client, plugin))
}

async fn accept(core: &Arc<Core>, plugin: Registered) -> Result<()> {
    core.admit()?;
    let speaks = |version: &str| plugin.versions.iter().any(|offered| offered == version);
    match plugin.kind.as_str() {
        "DRAPlugin" => {
            ensure!(
                speaks("v1.DRAPlugin") || speaks("v1beta1.DRAPlugin"),
                "no known DRA version"
            );
            let is_taken = |known: &Registered| known.endpoint == plugin.endpoint;
            ensure!(
                !core.state.borrow().registered.iter().any(is_taken),
                "the endpoint is already registered"
            );
            core.state
                .send_modify(|state| *state.accepted.entry(plugin.name.clone()).or_default() += 1);
        }
        "DevicePlugin" => {
            ensure!(speaks("v1beta1"), "no known device plugin version");
            device_manager::attach(core, &plugin.name, &plugin.endpoint).await?;
        }
        other => bail!("no handler for plugins of type {other:?}"),
    }
    core.state
        .send_modify(|state| state.registered.push(plugin));
    Ok(())
}

fn deregister(core: &Core, socket: &Path) {
    core.state.send_modify(|state| {
        let gone = state
            .registered
            .extract_if(.., |plugin| plugin.socket == socket);
        for plugin in gone.filter(|plugin| plugin.kind == "DevicePlugin") {
            if let Some(client) = state.resources.remove(&plugin.name) {
                client.hang_up();
            }
        }
    });
}
