//! A driver that uses most of the SDK of wasdra 0.1.0.

#![allow(deprecated, reason = "a later SDK may deprecate what it must keep")]

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasdra_sdk::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Widgets {
    count: u32,
    model: Text,
    memory: Quantity,
}

impl Default for Widgets {
    fn default() -> Self {
        Self { count: 2, model: Text("basic".into()), memory: Quantity::gibi(8) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    speed: u32,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    folder: String,
}

impl Driver for Widgets {
    fn describe(&self) -> Result<Description> {
        if self.count > 64 {
            return Err(Error::setting("count", "at most 64"));
        }
        let grants = Grants::new()
            .read("/sys")
            .write("/run/widgets")
            .writable_mount("/run/widgets/*")
            .label("example.com/");
        Ok(Description::new().name("widgets").driver_name("widgets.example.com").grants(grants).needs_unprepare())
    }

    fn discover(&self, context: &Context) -> Result<Inventory> {
        let cards = node::glob("/sys/class/widget/*")?;
        let devices = (0..self.count).map(|n| {
            Device::new(format!("widget-{n}"))
                .attribute("model", self.model.to_string())
                .attribute("index", n)
                .attribute("dra", context.api == Api::Dra)
                .attribute("firmware", Attribute::Version("1.2.3".into()))
                .optional_attribute("card", cards.first().map(|path| node::file_name(path)))
                .capacity("memory", self.memory)
                .group("widget")
                .numa_node(n % 2)
                .fingerprint(n.to_string())
                .private(format!("slot {n}"))
        });
        Ok(Inventory::of(devices)
            .label("example.com/widgets", self.count.to_string())
            .note(format!("{} on {}", context.driver_name, context.node_name))
            .watch("/sys/class/widget")
            .rescan_after(Duration::from_secs(60)))
    }

    fn select(&self, _: &Context, selection: &Selection) -> Result<Vec<usize>> {
        Ok(selection.choose_from(&(0..selection.available.len()).rev().collect::<Vec<_>>()))
    }

    fn prepare(&self, context: &Context, claim: &Claim) -> Result<Prepared> {
        let saved = Saved { folder: node::join("/run/widgets", &claim.uid) };
        ledger::save(&saved)?;
        node::make_dir(&saved.folder)?;
        node::set_mode(&saved.folder, 0o777)?;
        node::write(node::join(&saved.folder, "boot"), &context.boot_id)?;
        log::info(format!("preparing {}/{}", claim.namespace, claim.name));

        let mut prepared = Prepared::each(claim, |held: &AllocatedDevice| {
            let parameters: Parameters = held.config()?;
            if parameters.speed > 1000 {
                bail!("{} cannot run at {}", held.device.name, parameters.speed);
            }
            Ok(Edits::new().env(names::env_name(&held.device.name), parameters.speed.to_string()))
        })?;
        for held in &claim.devices {
            let status = DeviceStatus::new().condition("Ready", true, "Prepared", "");
            prepared = prepared.status(held, status.data(json!({ "slot": held.device.private })));
        }
        let shared = Edits::new()
            .writable_mount(&saved.folder, "/widgets")
            .env("OTHERS", ledger::other_claims().len().to_string())
            .env("REBOOTED", matches!(claim.repeat, Some(Repeat::Reboot)).to_string());
        prepared.edits(shared).state(&saved)
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        if let Some(Saved { folder }) = claim.saved()? {
            node::remove(folder)?;
        }
        Ok(())
    }
}

export!(Widgets as Driver);

#[cfg(test)]
mod tests {
    use wasdra_sdk::node::{Entry, ErrorKind, FileError, FileKind, FileResult, Metadata};
    use wasdra_sdk::sysfs::SysDevice;
    use wasdra_sdk::testing::{FakeNode, TestHost};
    use wasdra_sdk::{Config, Consumer, Hook, HookGrant, Mount, MountGrant, PreparedDevice, glob, serde_json, settings};

    use super::*;

    #[test]
    fn a_claim_is_prepared_repeated_and_unprepared() -> Result<()> {
        let fake = FakeNode::new();
        fake.dir("/run/widgets").dir("/sys/class/widget/card0");
        let mut host = TestHost::<Widgets>::new(json!({ "count": 3, "model": 7, "memory": "1Gi" }))?;
        host.context.boot_id = "another".into();
        assert!(host.description.needs_unprepare);
        let inventory = host.discover()?;
        assert_eq!(inventory.devices().count(), 3);
        let device = inventory.device("widget-1").unwrap();
        assert_eq!(device.attribute_value("model"), Some(&json!("7")));
        assert_eq!(device.published["capacity"]["memory"]["value"], "1Gi");
        assert_eq!(inventory.rescan, Some(Duration::from_secs(60)));

        let claim = host.claim(&["widget-1"])?.with_config(ConfigSource::Claim, json!({ "speed": 9 }));
        let prepared = host.prepare(&claim)?;
        let PreparedDevice { index, edits, status, .. } = &prepared.devices[0];
        assert_eq!((*index, edits.env_value("WIDGET_1")), (0, Some("9")));
        assert_eq!(status.as_ref().unwrap().fields["data"]["slot"], "slot 1");
        let folder = format!("/run/widgets/{}", claim.uid);
        let mount = Mount { path: folder.clone(), container_path: "/widgets".into(), writable: true };
        assert_eq!(prepared.all_edits().mounts, [mount]);
        assert_eq!(node::read_text(format!("{folder}/boot"))?, "another");
        assert_eq!(fake.logged()[0].0, log::Level::Info);

        assert_eq!(host.prepare(&claim)?.edits.env_value("REBOOTED"), Some("true"));
        let other = host.claim(&["widget-0"])?;
        assert_eq!(host.prepare(&other)?.edits.env_value("OTHERS"), Some("1"));
        host.unprepare(&claim)?;
        assert!(!node::exists(folder)?);
        Ok(())
    }

    #[test]
    fn selection_and_errors() -> Result<()> {
        let available = ["a", "b", "c"].map(Device::new).to_vec();
        let selection = Selection { group: "widget".into(), available, required: vec![0], count: 2 };
        assert_eq!(selection.in_order(), [0, 1]);
        assert_eq!(TestHost::<Widgets>::new(json!({}))?.select(&selection)?, [0, 2]);

        let error = TestHost::<Widgets>::new(json!({ "count": 65 })).err().unwrap();
        assert_eq!(error.within("top").field.as_deref(), Some("top.count"));
        assert!(Error::retry("busy").retry);
        assert!(Error::new("broken").context("starting").message.contains("broken"));
        assert!(settings::parse::<Widgets>(r#"{"unknown": 1}"#).is_err());
        assert_eq!(settings::from_value::<Widgets>(&serde_json::json!({ "count": 1 }))?.count, 1);
        Ok(())
    }

    #[test]
    fn devices_and_pools_publish_kubernetes_fields() {
        let range = RequestPolicy::range(2u32, 1u32, Some(8u32.into()), Some(1u32.into()));
        let device = Device::new("a")
            .shared_capacity("lanes", 8u32, range)
            .shared_capacity("queues", 4u32, RequestPolicy::values(1u32, &[1u32.into(), 2u32.into()]))
            .shared_capacity("any", 4u32, RequestPolicy::any(1u32))
            .shareable()
            .taint("example.com/hot", "very", TaintEffect::NoSchedule)
            .consumes("card", [("memory", Quantity::mebi(512))])
            .binding_conditions(&["Attached"], &["Failed"])
            .binds_to_node()
            .field("allNodes", true)
            .health(Health::Unknown, "asleep")
            .unhealthy("hot")
            .replicas(2)
            .hardware("/dev/a");
        let published = Value::Object(device.published.clone());
        assert_eq!(published["capacity"]["lanes"]["requestPolicy"]["validRange"]["max"], "8");
        assert_eq!(published["allowMultipleAllocations"], true);
        assert_eq!(published["taints"][0]["effect"], "NoSchedule");
        assert_eq!(published["consumesCounters"][0]["counters"]["memory"]["value"], "512Mi");
        assert_eq!(published["bindingFailureConditions"], json!(["Failed"]));
        assert_eq!((device.health, device.health_message.as_str(), device.replicas), (Health::Unhealthy, "hot", 2));

        let pool = Pool::of([device]).named("rack").counter_set("card", [("memory", Quantity::gibi(1))]);
        let fields: Object = pool.clone().on_all_nodes().field("extra", 1).published;
        assert_eq!((&fields["allNodes"], &fields["sharedCounters"][0]["name"]), (&json!(true), &json!("card")));
        assert!(pool.clone().on_nodes_labelled([("rack", "1")]).published.contains_key("nodeSelector"));
        assert_eq!(Inventory::new().pool(pool.per_device_node_selection()).pools[0].name, "rack");
    }

    #[test]
    fn grants_edits_and_claims() -> Result<()> {
        let grants = Grants::new().device("/dev/a").mount("/opt").hook("/opt/hook", &["now"]).group(20);
        assert_eq!(grants.mounts, [MountGrant { path: "/opt".into(), writable: false }]);
        assert_eq!(grants.hooks, [HookGrant { path: "/opt/hook".into(), args: vec!["now".into()] }]);
        assert!(Description::new().one_at_a_time().one_at_a_time);

        let node = DeviceNode::new("/dev/a").at("/dev/b").permissions("rw").mode(0o600);
        let mut edits = Edits::new().device_node(node).device_node("/dev/c").mount("/opt", "/mnt");
        edits.append(Edits::new().hook("createContainer", "/opt/hook", &[]).group(20));
        assert_eq!(edits.device_nodes[0].container_path.as_deref(), Some("/dev/b"));
        assert_eq!(edits.hooks, [Hook { stage: "createContainer".into(), path: "/opt/hook".into(), args: vec![] }]);

        let mut claim = Claim::of([Device::new("a")]);
        claim.labels.push(("app".into(), "x".into()));
        let (api_group, resource, name, uid) = (String::new(), "pods".into(), "p".into(), "u".into());
        claim.consumers.push(Consumer { api_group, resource, name, uid });
        assert_eq!((claim.label("app"), claim.annotation("app")), (Some("x"), None));
        let held = &mut claim.devices[0];
        held.config.push(Config { source: ConfigSource::Class, parameters: json!({ "speed": 3 }) });
        held.allocation = json!({ "consumedCapacity": { "lanes": "2" } });
        assert_eq!(held.config_from::<Parameters>(ConfigSource::Class)?.speed, 3);
        assert_eq!(held.consumed("lanes").and_then(Quantity::to_u64), Some(2));
        assert_eq!((held.request.as_str(), held.admin_access, &held.share_id), ("device", false, &None));
        assert_eq!(Prepared::new().device(held, edits).all_edits().groups, [20]);

        let status = DeviceStatus::new().interface("net0").ip("192.0.2.1/24").hardware_address("02:00:00:00:00:01");
        assert_eq!(status.fields["networkData"]["interfaceName"], "net0");
        Ok(())
    }

    #[test]
    fn files_and_sysfs() -> FileResult<()> {
        let fake = FakeNode::new();
        fake.file("/sys/devices/card/vendor", "0x10de\n")
            .file("/sys/devices/card/numa_node", "1\n")
            .file("/sys/devices/card/uevent", "DRIVER=widget\n")
            .dir("/sys/drivers/widget")
            .symlink("/sys/devices/card/driver", "../../drivers/widget")
            .symlink("/sys/bus/card", "../devices/card")
            .char_device("/dev/a", 1, 2)
            .block_device("/dev/b", 8, 0)
            .mode("/dev/a", 0o640)
            .owner("/dev/a", 3, 4)
            .remove("/dev/b");
        let metadata = Metadata { kind: FileKind::CharDevice, size: 0, mode: 0o640, uid: 3, gid: 4, major: 1, minor: 2 };
        assert_eq!(node::stat("/dev/a")?, metadata);
        assert!(metadata.kind.is_device());
        assert_eq!(node::list("/dev")?, [Entry { name: "a".into(), kind: FileKind::CharDevice }]);
        assert_eq!(node::read_link("/sys/bus/card")?, "../devices/card");
        assert_eq!(node::resolve("/sys/bus/card")?, "/sys/devices/card");
        assert_eq!(node::parent("/dev/a"), Some("/dev"));
        assert!(matches!(node::read("/dev/b"), Err(FileError { kind: ErrorKind::NotFound, .. })));
        assert_eq!(node::optional(node::read("/dev/b"))?, None);

        let card = SysDevice::at("/sys/bus/card")?;
        assert_eq!(sysfs::devices("/sys/bus")?[0].path, card.path);
        assert_eq!((card.name(), card.hex("vendor")?, card.numa_node()?), ("card", Some(0x10de), Some(1)));
        assert_eq!((card.number::<u8>("numa_node")?, card.text("absent")?), (Some(1), None));
        assert_eq!(card.link_name("driver")?, card.uevent("DRIVER")?);
        assert!(card.parent().is_none_or(|parent| parent.path == "/sys/devices"));
        assert_eq!(sysfs::text("/sys/bus/card/vendor")?, "0x10de");

        log::debug("a");
        log::warn("b");
        log::error("c");
        assert_eq!(fake.logged().last(), Some(&(log::Level::Error, "c".into())));
        Ok(())
    }

    /// Device names are made with these, so another result would rename devices that claims hold.
    #[test]
    fn names_globs_and_quantities() -> Result<()> {
        assert_eq!(names::dns_label("ttyUSB_0"), "ttyusb-0");
        assert_eq!(names::env_name("gpu-0"), "GPU_0");
        assert_eq!(names::hash("a"), 0xaf63_dc4c_8601_ec8c);
        assert!(glob::is_pattern("tty*") && glob::matches("/dev/tty[A-Z]?", "/dev/ttyS0"));
        assert!(!glob::matches("/dev/*", "/dev/a/b"));
        let sum: Quantity = ["1Gi".parse()?, Quantity::mebi(1024)].into_iter().sum();
        assert_eq!(sum.divided_by(4).unwrap().to_string(), "512Mi");
        assert_eq!(Quantity::milli(1500).to_string(), "1500m");
        Ok(())
    }
}
