//! The requests that hand the host a module. Each is recorded as an Event, even if it is refused.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::connection::Caller;
use super::{Loaded, ModuleSource, Upload};
use crate::agent::Agent;
use crate::guest::source::signature::Signatures;
use crate::guest::source::{Module, ModuleRef};
use crate::model::document::Document;
use crate::model::{Digest, DriverName};
use crate::os::sync::blocking;

pub(super) async fn swap(
    agent: &Arc<Agent>,
    driver: DriverName,
    upload: Upload,
    client: &Caller<'_>,
) -> Result<Loaded> {
    let swap = async {
        let (module, settings) = client.upload_once(receive(agent, upload, client)).await?;
        agent.swap(Some(&driver), module, settings).await
    };
    let record = agent.problems().of(&driver);
    let guest = (swap.await).inspect_err(|error| record.refused("SwapRefused", error))?;
    let module = describe(&guest.module, &guest.settings);
    record.changed("Swapped", format!("swapped to {module}"));
    Ok(Loaded {
        driver: Some(driver),
        module: guest.origin.clone(),
        digest: guest.module.digest.clone(),
    })
}

pub(super) async fn load_policy(
    agent: &Agent,
    upload: Upload,
    client: &Caller<'_>,
) -> Result<Loaded> {
    let load = async {
        let (module, settings) = client.upload_once(receive(agent, upload, client)).await?;
        let settings = settings.unwrap_or_else(Document::empty);
        agent.load_policy(&module, &settings).await?;
        anyhow::Ok((module, settings))
    };
    let record = agent.problems();
    let (module, settings) =
        (load.await).inspect_err(|error| record.refused("PolicyRefused", error))?;
    record.changed(
        "PolicyLoaded",
        format!("loaded the policy {}", describe(&module, &settings)),
    );
    Ok(Loaded {
        driver: None,
        module: module.origin,
        digest: module.digest,
    })
}

/// Settings appear only as a digest, since many may read Events. The origin comes last, where a
/// long one cannot push the digests out of the message.
fn describe(module: &Module, settings: &Document) -> String {
    let settings = Digest::of(settings.as_json());
    let Module { digest, origin, .. } = module;
    format!(
        "sha256:{digest} with the settings {}, from {origin}",
        settings.short()
    )
}

async fn receive(
    agent: &Agent,
    upload: Upload,
    client: &Caller<'_>,
) -> Result<(Module, Option<Document>)> {
    ensure!(
        !agent.options().no_swap,
        "this wasdra process runs with --no-swap, and takes modules only from its flags or config"
    );
    let limits = agent.options().limits;
    let mut settings = None;
    if let Some(file) = upload.settings {
        let bytes = (client.attached(&file, limits.config_size, "--max-config-size")).await?;
        let parse = move || Document::parse_settings(&file.origin, &bytes, &limits);
        settings = Some(blocking(parse).await?);
    }
    let fetcher = agent.fetcher();
    let module = match upload.module {
        ModuleSource::Builtin(name) => fetcher.fetch(&ModuleRef::Builtin(name), None).await?,
        ModuleSource::Oci(name) => fetcher.fetch(&ModuleRef::Oci(name), None).await?,
        ModuleSource::Attached(file) => {
            // A stored version is known for a bundled guest by its origin.
            ensure!(
                !file.origin.starts_with("builtin:"),
                "an attached module cannot be called builtin:"
            );
            let bytes = (client.attached(&file, limits.module_size, "--max-module-size")).await?;
            let module = blocking(move || Ok(Module::new(file.origin, bytes))).await?;
            let signatures = Signatures {
                manifest: None,
                list: upload.signatures,
            };
            fetcher
                .keys
                .admit(module.with_signatures(signatures))
                .await?
        }
    };
    if let Some(pin) = upload.sha256.filter(|pin| *pin != module.digest) {
        let Module { origin, digest, .. } = module;
        bail!("{origin} has the SHA-256 {digest}, but --sha256 says {pin}");
    }
    Ok((module, settings))
}
