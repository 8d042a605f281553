use super::*;

#[test]
fn generic_device_plugins_other_keys_are_taken() {
    FakeNode::new().char_device("/dev/fuse", 10, 229);
    let path = json!({"path": " /dev/fuse ", "mountpath": "/f", "permissions": "", "type": null});
    let mut host = Host::new(json!({
        "domain": "squat.ai",
        "listen": ":8080",
        "log-level": "debug",
        "plugin-directory": "/var/lib/kubelet/device-plugins/",
        "device": [{"name": "fuse", "count": 5, "groups": [{"count": 0, "paths": [path], "usb": []}]}],
    }))
    .unwrap();
    assert_eq!(host.description.driver_name.as_deref(), Some("squat.ai"));
    assert_eq!(offered(&mut host), ["/dev/fuse:/f"]);
    assert_eq!(host.discover().unwrap().notes.len(), 4);
}

#[test]
fn a_count_may_be_written_as_templates_write_it() {
    FakeNode::new().char_device("/dev/fuse", 10, 229);
    for count in [json!(3), json!("3"), json!(3.0)] {
        let host = host(json!({"count": count, "paths": [{"path": "/dev/fuse"}]}));
        assert_eq!(names(&host).len(), 3);
    }
}

#[test]
fn grants_go_no_further_than_the_settings() {
    let grants = |group| host(group).description.grants;
    let only = |path| Grants::new().read(path).device(path);
    assert_eq!(
        grants(json!({"paths": [{"path": "/dev/net/tun"}]})),
        only("/dev/net/tun")
    );
    assert_eq!(
        grants(json!({"paths": [{"path": "/opt/fw", "type": "Mount", "readOnly": true}]})),
        Grants::new().read("/opt/fw").mount("/opt/fw")
    );
    let usb = json!([{"vendor": 1, "product": 2}]);
    for (group, devices) in [
        (json!({"paths": [{"path": "/dev/ttyUSB*"}]}), "/dev/ttyUSB*"),
        (
            json!({"paths": [{"path": "/dev/z", "target": "/dev/ttyS1"}]}),
            "/dev/z /dev/ttyS1",
        ),
        (json!({"usb": usb}), "/dev/bus/usb/*/*"),
        (
            json!({"usb": usb, "nodes": [{"path": "/dev/hidraw*"}]}),
            "/dev/hidraw*",
        ),
        (json!({"pci": [{"class": 12}]}), "/dev/vfio"),
    ] {
        let grants = grants(group);
        assert_eq!(grants.devices.join(" "), devices);
        assert!(grants.write.is_empty() && grants.mounts.is_empty());
    }
}

#[test]
fn a_bad_setting_is_named_by_its_field() {
    let fuse = json!([{"path": "/dev/fuse"}]);
    let path = |key: &str, value| json!({"paths": [{"path": "/dev/fuse", key: value}]});
    for (group, field) in [
        (json!({}), ""),
        (
            json!({"paths": fuse, "usb": [{"vendor": 1, "product": 2}]}),
            "",
        ),
        (json!({"paths": fuse, "count": 10_001}), ".count"),
        (json!({"paths": fuse, "count": -1}), ".count"),
        (json!({"paths": fuse, "separate": true}), ".separate"),
        (json!({"paths": fuse, "nodes": fuse}), ".nodes"),
        (json!({"paths": fuse, "mode": 420}), ".mode"),
        (path("path", "dev/fuse"), ".paths[0].path"),
        (path("path", "/dev/../etc"), ".paths[0].path"),
        (path("path", r"/dev/\../etc"), ".paths[0].path"),
        (path("path", "/dev/tty[0"), ".paths[0].path"),
        (path("path", "/"), ".paths[0].path"),
        (path("mountPath", "fuse"), ".paths[0].mountPath"),
        (path("mountPth", "/fuse"), ".paths[0].mountPth"),
        (path("permissions", "rx"), ".paths[0].permissions"),
        (path("type", "Socket"), ".paths[0].type"),
        (
            json!({"usb": [{"vendor": "04030", "product": 1}]}),
            ".usb[0].vendor",
        ),
        (json!({"usb": [{"vendor": "0403"}]}), ".usb[0]"),
        (path("shared", "yes"), ".paths[0].shared"),
        (
            json!({"paths": [{"path": "/dev/kfd", "shared": true}]}),
            ".paths[0].shared",
        ),
        (
            json!({"pci": [{"address": "0000:41:00"}]}),
            ".pci[0].address",
        ),
        (json!({"pci": [{"parent": "eth*"}]}), ".pci[0].parent"),
        (json!({"pci": [{}]}), ".pci[0]"),
        (json!({"pci": [{"class": 300}]}), ".pci[0].class"),
    ] {
        let error = Host::new(settings_with(group)).err().unwrap();
        assert_eq!(
            error.field,
            Some(format!("devices[0].groups[0]{field}")),
            "{error}"
        );
    }
    let kind = |name| json!({"name": name, "groups": [{"paths": fuse}]});
    for (settings, field) in [
        (json!({}), "devices"),
        (json!({"device": [kind("Fuse")]}), "device[0].name"),
        (
            json!({"device": [kind("a")], "devices": [kind("b")]}),
            "device",
        ),
        (json!({"devices": [kind("Fuse")]}), "devices[0].name"),
        (
            json!({"devices": [kind("fuse"), kind("fuse")]}),
            "devices[1].name",
        ),
        (
            json!({"devices": [kind("fuse")], "domain": "a_b"}),
            "domain",
        ),
        (
            json!({"devices": [kind("fuse")], "rescanSeconds": 0}),
            "rescanSeconds",
        ),
    ] {
        assert_eq!(
            Host::new(settings).err().unwrap().field.as_deref(),
            Some(field)
        );
    }
}

#[test]
fn a_pci_filter_without_a_value_is_refused_and_not_widened() {
    for key in ["vendor", "device", "class", "address", "parent"] {
        let mut filter = json!({"vendor": "1002", "class": "03"});
        filter[key] = Value::Null;
        let error = Host::new(settings_with(json!({"pci": [filter]})))
            .err()
            .unwrap();
        assert!(
            error.to_string().contains(&format!("{key}: has no value")),
            "{error}"
        );
    }
}

#[test]
fn an_address_may_be_written_as_nvidia_smi_prints_it() {
    let gpu = |address| hardware::pci(address, "10de:20b5", "030200");
    machine(&[gpu("0000:41:00.0").node("drm/card0", "dri/card0", 226, 0)]);
    let nodes = json!([{"path": "/dev/dri/card*"}]);
    let group = json!({"pci": [{"address": "00000000:41:00.0"}], "nodes": nodes});
    assert_eq!(offered(&mut host(group)), ["/dev/dri/card0:/dev/dri/card0"]);
}

#[test]
fn a_restriction_that_belongs_to_the_other_type_gets_a_note() {
    FakeNode::new()
        .char_device("/dev/kvm", 10, 232)
        .dir("/data");
    for (path, expected) in [
        (
            json!({"path": "/dev/kvm", "readOnly": true}),
            Some("use permissions: r"),
        ),
        (
            json!({"path": "/data", "type": "Mount", "permissions": "r"}),
            Some("use readOnly: true"),
        ),
        (
            json!({"path": "/dev/kvm", "readOnly": true, "permissions": "r"}),
            None,
        ),
        (json!({"path": "/data", "type": "Mount"}), None),
    ] {
        let notes = host(json!({"paths": [path]})).discover().unwrap().notes;
        let mend = notes
            .first()
            .and_then(|note| note.split_once(" has no effect on a "));
        assert_eq!(
            mend.and_then(|(_, rest)| Some(rest.split_once(": ")?.1)),
            expected
        );
    }
}
