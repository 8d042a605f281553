//! Real pods are served by the Python example, the tutorial's driver and a copied cluster.

mod build;
mod copied_slices;

use serde_json::json;
use wasdra_harness::command::CommandExt;
use wasdra_harness::{Claim, Node, Pod, test_guest, wait_until};

#[test]
fn a_python_driver_passes_check_and_serves_a_pod_within_the_default_limits() {
    let module = build::checked_module().unwrap_or_else(|error| panic!("{error:#}"));
    let node = Node::shared();
    let driver = node.unique("ports");
    let host = node
        .host(["--driver-name", &driver, "--module"])
        .args([&module])
        .args(["--settings-json", r#"{"first": 7000, "count": 2}"#])
        .start();

    node.create_device_class(&driver);
    let claim = Claim::new("port").request("port", &driver);
    node.create_claim(claim.config(&driver, json!({ "variable": "HTTP_PORT" })));
    node.create(Pod::new("server").claim("port"));
    node.wait_running("server");

    assert_eq!(node.env("server")["HTTP_PORT"], "7000");
    wait_until("Python's output is in the host's log", || {
        host.log().contains("port-7000 goes to port")
    });
    node.delete_pod("server");

    let mut misspelt = node.wasdra();
    misspelt.arg("inspect").arg(&module);
    let refusal = misspelt.args(["--settings-json", r#"{"cuont": 2}"#]).read();
    let refusal = refusal.unwrap_err().to_string();
    assert!(refusal.contains("unknown field `cuont`"), "{refusal}");
}

#[test]
fn a_pod_that_is_not_root_writes_to_a_scratch_folder_that_goes_with_it() {
    let module = test_guest("scratch");
    let node = Node::shared();
    let driver = node.unique("scratch");
    let page = wasdra_harness::folders::repository().join("docs/writing-a-driver.md");
    let page = std::fs::read_to_string(page).unwrap();
    let (_, grants) = page.split_once("```yaml file=grants.yaml\n").unwrap();
    let grants = node.write("scratch-grants.yaml", grants.split("```").next().unwrap());
    let _host = node
        .host(["--driver-name", &driver, "--grants", &grants, "--module"])
        .args([&module])
        .start();

    node.create_device_class(&driver);
    let claim = Claim::new("space").request("space", &driver);
    let uid = node.create_claim(claim.config(&driver, json!({ "path": "/data" })));
    let user = json!({ "runAsUser": 1000 });
    node.create(
        Pod::new("writer")
            .claim("space")
            .spec("securityContext", user),
    );
    node.wait_running("writer");
    node.exec("writer", "echo hello > /data/note");

    let folder = node.path(format!("/var/lib/scratch/{uid}"));
    assert_eq!(std::fs::read(folder.join("note")).unwrap(), b"hello\n");
    node.delete_pod("writer");
    wait_until("the claim's folder is gone", || !folder.exists());
}
