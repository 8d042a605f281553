//! A guest imports just the optional interfaces that it uses, so that an earlier host refuses it only
//! for a reason.

use wasdra_harness::test_guest;
use wit_component::{ComponentEncoder, DecodedWasm};

fn optional_interfaces(guest: &str) -> Vec<String> {
    let module = std::fs::read(test_guest(guest)).unwrap();
    let component = ComponentEncoder::default()
        .module(&module)
        .unwrap()
        .encode();
    let DecodedWasm::Component(resolve, world) =
        wit_component::decode(&component.unwrap()).unwrap()
    else {
        panic!("{guest} is no component");
    };
    let world = &resolve.worlds[world];
    let keys = world.imports.keys().chain(world.exports.keys());
    let mut names: Vec<_> = keys.map(|key| resolve.name_world_key(key)).collect();
    names.retain(|name| !name.starts_with("wasdra:guest/"));
    names.sort();
    names
}

#[test]
fn a_guest_imports_only_what_it_uses() {
    assert_eq!(optional_interfaces("scratch"), [""; 0]);
    assert_eq!(
        optional_interfaces("hesitant"),
        ["wasdra:resume/resume@1.0.0"]
    );
    assert_eq!(
        optional_interfaces("laggard"),
        [
            "wasdra:files/files@1.0.0",
            "wasdra:resume/resume@1.0.0",
            "wasdra:setup/holders@1.0.0",
            "wasdra:setup/setup@1.0.0",
            "wasdra:wait/wait@1.0.0",
        ]
    );
}
