use super::hardware::{adapter, usb_controller};
use super::{HOSTDEV, empty_machine, fuse, plug};
use crate::support::host::{block_on, wait_for};

const CLEAN: &str = r#"devices:
  - name: stick
    groups:
      - usb:
          - vendor: "0403"
            product: "6001"
            serial: "0012e3"
"#;

fn hostdev(file: &str) -> [&str; 4] {
    ["--module", "builtin:hostdev", "--settings", file]
}

#[test]
fn settings_as_people_save_them_offer_the_same_device() {
    let unquoted = CLEAN.replace('"', "");
    let variants = [
        CLEAN.to_owned(),
        format!("\u{feff}{}", unquoted.replace('\n', " # a comment\r\n")),
        format!(
            "---\n# nothing yet\n---\n{}...\n",
            unquoted.replace("0403", "0x0403")
        ),
        unquoted.replace("6001", "0X6001").replace("0403", "403"),
    ];
    let offered = variants.map(|text| {
        let node = empty_machine();
        plug(&node, &usb_controller(1));
        plug(&node, &adapter("1-1", 2, "0012e3"));
        let _host = node.run(&hostdev(&node.write("settings.yaml", text)));
        wait_for("the device", || node.api.device_names(HOSTDEV).pop())
    });
    assert!(
        offered.iter().all(|name| *name == offered[0]),
        "{offered:?}"
    );
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_mend() {
    let node = empty_machine();
    for (right, wrong, expected) in [
        ("product", "prodcut", ["settings.yaml:6", "`product`"]),
        ("0403", "04g3", ["settings.yaml:5", "four hex digits"]),
        ("stick", "USB_stick", ["settings.yaml:2", "lower-case"]),
    ] {
        let file = node.write("settings.yaml", CLEAN.replace(right, wrong));
        let error = node.run_fails(&hostdev(&file));
        assert!(expected.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn a_generic_device_plugin_file_gives_the_resources_that_it_gave_there() {
    let node = empty_machine();
    plug(&node, &fuse());
    let config = "
domain: squat.ai
log-level: info
devices:
  - name: fuse
    groups:
      - count: 10
        paths:
          - path: /dev/fuse
";
    let file = node.write("config", config);
    let _host = node.run(&[&hostdev(&file)[..], &["--api", "device-plugin"]].concat());
    let plugin = block_on(node.kubelet().resource("squat.ai/fuse")).unwrap();
    let devices = plugin.devices();
    assert_eq!(devices.len(), 10);
    let given = block_on(plugin.allocate(&[&devices[9].id]))
        .unwrap()
        .devices
        .remove(0);
    assert_eq!([given.host_path, given.container_path], ["/dev/fuse"; 2]);
    assert_eq!(given.permissions, "rwm");
}

#[test]
fn one_exclusive_node_through_both_apis_is_refused() {
    let node = empty_machine();
    plug(&node, &fuse());
    let config = "
drivers:
- module: builtin:hostdev
  name: a.example.com
  settings: &fuse {devices: [{name: fuse, groups: [{paths: [{path: /dev/fuse}]}]}]}
- {module: builtin:hostdev, name: b.example.com, api: device-plugin, settings: *fuse}
";
    let host = node.spawn(&["--config", &node.write("config.yaml", config)]);
    host.wait_for_log("/dev/fuse");
    assert!(node.kubelet().resources().is_empty());
}
