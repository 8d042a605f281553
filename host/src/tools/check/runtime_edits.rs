//! The check of a driver that pins CPUs or moves links. Nothing is pinned or moved on this machine.

use anyhow::{Result, ensure};

use super::direct::{self, DirectClaim};
use super::driver::DriverUnderTest;
use super::report::{Check, Report};
use super::{DescribedGuest, Subject, setup};
use crate::guest::{FileState, Inspector};
use crate::model::shared::links::LINKS;
use crate::tools::rehearsal::NODE_NAME;

const CPUS_AND_LINKS: Check = Check {
    name: "cpus-and-links",
    advice: "A link that a pod has is missing from the node. Go on offering the devices of the ledger's claims.",
};

/// A driver without such grants gets no line in the report.
pub async fn check(
    plain: &Subject,
    loaded: &DescribedGuest,
    driver: &DriverUnderTest<'_>,
    report: &mut Report,
) {
    if driver.version.grants.need_nri() {
        report
            .run(&CPUS_AND_LINKS, while_a_pod_runs(plain, loaded, driver))
            .await;
    }
}

/// Prepares the first device on a copy of the node, and takes its links away as a pod would.
async fn while_a_pod_runs(
    plain: &Subject,
    loaded: &DescribedGuest,
    driver: &DriverUnderTest<'_>,
) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let copy = plain.in_sandbox(plain.sandbox.with_stand_ins(folder.path())?);
    let version = copy
        .driver(loaded, NODE_NAME.parse()?, "first-boot")
        .await?;
    setup::run(&version).await?;
    let (id, before) = &driver.devices[0];
    let bound = |name| {
        direct::claim(
            name,
            &driver.devices[..1],
            driver.options.claim_config.as_ref(),
        )
    };
    let claim = DirectClaim::new(&version, bound("with-a-pod"));
    claim.prepare(None).await?;

    let (edits, files) = (claim.runtime_edits(), copy.sandbox.inspector());
    let mut given: Vec<_> = edits
        .pinnings()
        .map(|pinning| format!("the CPUs {}", pinning.cpus))
        .collect();
    for link in edits.links.iter().map(|lent| &lent.link) {
        take_away(&files, &link.name)?;
        given.push(format!(
            "the link {} as {}",
            link.name,
            link.interface_name()
        ));
    }
    let ledger = DirectClaim::new(&version, bound("another"));
    ledger.set_other_claim(Some(&claim));
    let inventory = version
        .calls
        .discover(version.runner.turn().await?, ledger)
        .await?;
    ensure!(
        (inventory.devices())
            .any(|(found, now)| found == *id && now.fingerprint == before.fingerprint),
        "discover no longer offers {id} as it was, once a pod has it"
    );
    Ok(match given.is_empty() {
        true => format!("{id} pins no CPU and moves no link"),
        false => format!(
            "a pod with {id} gets {}, and the device stays listed",
            given.join(" and ")
        ),
    })
}

/// The kernel hides a link in another namespace from both its class and its device.
fn take_away(files: &Inspector, name: &str) -> Result<()> {
    let in_class = format!("{LINKS}/{name}");
    let address = files.locate(&format!("{in_class}/address"))?;
    let folder = address.trim_end_matches("/address");
    if folder != in_class {
        files.remove(&in_class)?;
    }
    remove_all(files, folder)
}

fn remove_all(files: &Inspector, path: &str) -> Result<()> {
    if let FileState::Folder { .. } = files.state(path, false)? {
        for entry in files.entries(path)? {
            remove_all(files, &entry)?;
        }
    }
    files.remove(path)
}
