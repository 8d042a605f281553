//! `wasdra inspect`.

use std::collections::BTreeMap;
use std::io::{Write, stderr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::cli::output::{self, Format, OutputArgs};
use crate::cluster::render_slices;
use crate::devices::LoadedGuest;
use crate::guest::{Description, NoLedger, World};
use crate::model::text::{lines, one_line};
use crate::model::{Api, Device, Digest, Inventory, NodeName, check_inventory};
use crate::tools::check::{DescribedGuest, Subject};

#[derive(clap::Args)]
pub struct InspectArgs {
    /// Print only the ResourceSlices that would be published, as YAML or with -o as JSON
    #[arg(long)]
    slices: bool,
    /// The node that the guest is told it runs on
    #[arg(long, env = "NODE_NAME", value_name = "NAME", default_value = crate::tools::rehearsal::NODE_NAME)]
    node_name: NodeName,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Inspection {
    module: String,
    world: World,
    wit_version: String,
    digest: Digest,
    size: usize,
    #[serde(flatten)]
    description: Option<Description>,
    /// Why there is no description: the guest needs settings, and was given none.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(flatten)]
    found: Option<Discovered>,
}

#[derive(Serialize)]
struct Discovered {
    devices: Vec<PooledDevice>,
    labels: BTreeMap<String, String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct PooledDevice {
    pool: String,
    #[serde(flatten)]
    device: Arc<Device>,
}

/// Without settings or `--slices` the guest only describes itself, and so reads no file.
pub async fn run(
    subject: &Subject,
    has_settings: bool,
    kubernetes: Option<(u32, u32)>,
    args: InspectArgs,
) -> Result<()> {
    let compiled = subject.sandbox.load(&subject.module).await?;
    let format = args.output.output;
    if args.slices {
        return print_slices(subject, &args.node_name, kubernetes, format).await;
    }

    let mut inspection = Inspection {
        module: subject.module.origin.clone(),
        world: compiled.world(),
        wit_version: compiled.wit_version().into(),
        digest: subject.module.digest.clone(),
        size: subject.module.bytes.len(),
        description: None,
        error: None,
        found: None,
    };
    match subject.load().await {
        Err(error) if has_settings => return Err(error),
        Err(error) => inspection.error = Some(format!("{error:#}")),
        Ok(loaded) => {
            if has_settings && compiled.world() == World::Driver {
                inspection.found =
                    Some(discover(subject, &loaded, &args.node_name).await?.1.into());
            }
            inspection.description = Some(loaded.description);
        }
    }
    match format {
        Format::Json => output::print_json(&inspection),
        Format::Table => output::print(inspection.text()?),
    }
}

async fn discover(
    subject: &Subject,
    loaded: &DescribedGuest,
    node_name: &NodeName,
) -> Result<(Arc<LoadedGuest>, Inventory)> {
    ensure!(
        loaded.compiled.world() == World::Driver,
        "{} is a fault policy, and has no devices",
        subject.module.origin
    );
    let version = subject.driver(loaded, node_name.clone(), "inspect").await?;
    let inventory = version
        .calls
        .discover(version.runner.turn().await?, Arc::new(NoLedger))
        .await?;
    check_inventory(&inventory)?;
    Ok((version, inventory))
}

/// Whatever explains a gap in the slices goes to standard error, so that the output stays a manifest.
async fn print_slices(
    subject: &Subject,
    node_name: &NodeName,
    kubernetes: Option<(u32, u32)>,
    format: Format,
) -> Result<()> {
    ensure!(
        subject.entry.api == Api::Dra,
        "the device plugin API has no ResourceSlices; leave out --slices or --api"
    );
    ensure!(
        kubernetes.is_none_or(|(major, _)| major == 1),
        "--kubernetes: slices can be made only for Kubernetes 1.x"
    );
    let loaded = subject.load().await?;
    let (version, inventory) = discover(subject, &loaded, node_name).await?;
    let minor = kubernetes.map(|(_, minor)| minor);
    let rendered = render_slices(&version.name, node_name, &inventory, minor)?;
    let slices = rendered.slices;
    let mut warnings = rendered.warnings;
    if loaded.description.driver_name.is_none() {
        let name = subject.chosen_name(&loaded);
        warnings.extend(name.map(|name| format!("the driver is {name}")));
    }
    if slices.is_empty() {
        warnings.push("the guest offers no pool, so there are no slices".into());
    }
    for (kind, texts) in [("note", &inventory.notes), ("warning", &warnings)] {
        for text in texts {
            writeln!(stderr(), "{kind}: {}", one_line(text)).ok();
        }
    }
    match format {
        Format::Json => output::print_json(&slices),
        Format::Table => slices
            .iter()
            .try_for_each(|slice| output::print(format!("---\n{}", yaml(slice)?))),
    }
}

fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(lines(serde_saphyr::to_string(value)?.trim_end()))
}

impl From<Inventory> for Discovered {
    fn from(inventory: Inventory) -> Self {
        let devices = inventory.devices().map(|(id, device)| PooledDevice {
            pool: id.pool,
            device: device.clone(),
        });
        Self {
            devices: devices.collect(),
            labels: inventory.labels,
            notes: inventory.notes,
        }
    }
}

impl Inspection {
    fn text(&self) -> Result<String> {
        let mut facts = vec![
            ("Module", self.module.clone()),
            (
                "World",
                format!("{} (wasdra:guest@{})", self.world, self.wit_version),
            ),
            ("SHA-256", self.digest.to_string()),
            ("Size", format!("{} bytes", self.size)),
        ];
        let mut sections = Vec::new();
        if let Some(description) = &self.description {
            facts.push((
                "Guest",
                format!("{} {}", description.name, description.version),
            ));
            facts.extend(
                description
                    .driver_name
                    .clone()
                    .map(|name| ("Suggested name", name)),
            );
            if self.world == World::Driver {
                facts.push((
                    "Unprepare",
                    if description.needs_unprepare {
                        "needed"
                    } else {
                        "not needed"
                    }
                    .into(),
                ));
            }
            match description.grants.is_empty() {
                true => facts.push(("Grants", "none".into())),
                false => sections.push(format!(
                    "Grants:\n  {}",
                    yaml(&description.grants)?.replace('\n', "\n  ")
                )),
            }
        }
        if let Some(error) = &self.error {
            sections.push(format!(
                "{}\nGive --settings to see its version and grants.",
                lines(error)
            ));
        }
        if let Some(found) = &self.found {
            sections.extend(found.sections()?);
        } else if self.world == World::Driver && self.error.is_none() {
            sections.push("The node was not read. Give --settings, or --settings-json '{}', to see the devices.".into());
        }
        let longest = facts.iter().map(|(name, _)| name.len()).max();
        let width = longest.unwrap_or_default() + 1;
        let facts = facts
            .iter()
            .map(|(name, value)| format!("{:width$}  {}", format!("{name}:"), one_line(value)));
        sections.insert(0, facts.collect::<Vec<_>>().join("\n"));
        Ok(sections.join("\n\n"))
    }
}

impl Discovered {
    fn sections(&self) -> Result<Vec<String>> {
        let devices = self.devices.iter().map(|PooledDevice { pool, device }| {
            let health = format!("{:?}", device.health).to_lowercase();
            [
                pool.clone(),
                device.name.clone(),
                health,
                attributes(device),
            ]
        });
        let mut sections = vec![match self.devices.is_empty() {
            true => "No devices.".into(),
            false => output::table(["POOL", "DEVICE", "HEALTH", "ATTRIBUTES"], devices)?,
        }];
        if !self.labels.is_empty() {
            sections.push(output::table(
                ["LABEL", "VALUE"],
                self.labels.clone().into_iter().map(Into::into),
            )?);
        }
        if !self.notes.is_empty() {
            sections.push(output::table(
                ["NOTE"],
                self.notes.iter().map(|note| [note.clone()]),
            )?);
        }
        Ok(sections)
    }
}

/// Attributes and capacities as `name=value`, without the objects that give their types.
fn attributes(device: &Device) -> String {
    let fields = ["attributes", "capacity"]
        .into_iter()
        .filter_map(|field| device.published.get(field)?.as_object());
    let pairs = fields.flatten().filter_map(|(name, typed)| {
        let value = typed
            .get("value")
            .or_else(|| typed.as_object()?.values().next())?;
        Some(format!(
            "{name}={}",
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        ))
    });
    pairs.collect::<Vec<_>>().join(" ")
}
