//! `discover` runs again after a call that changed the node. The guest watches no path here.

use std::fs;

use serde_json::json;

use super::{DRIVER, Lab};

#[test]
fn what_a_prepare_or_an_unprepare_changes_is_published() {
    let lab = Lab::new(json!({
        "folder": "/data",
        "prepare": [{"makeDir": "/data/part"}, {"failIf": "/broken"}],
        "unprepare": [{"remove": "/data/part"}, {"makeDir": "/data/undone"}],
    }));
    lab.touch("/data/card");
    let _host = lab.run(&[]);
    lab.wait_for_devices(&["card"]);

    let claim = lab.claim("a", "card");
    lab.prepare(&claim).unwrap();
    lab.wait_for_devices(&["card", "part"]);
    lab.node.unprepare(DRIVER, &claim).unwrap();
    lab.wait_for_devices(&["card", "undone"]);

    fs::rename(lab.real("/data/undone"), lab.real("/data/earlier")).unwrap();
    lab.touch("/broken");
    lab.refusal(&claim);
    lab.wait_for_devices(&["card", "earlier", "undone"]);
}
