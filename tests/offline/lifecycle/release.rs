//! Claims that the kubelet never unprepared.

use std::thread::sleep;
use std::time::{Duration, Instant};

use wasdra::internal::adapters::pod_resources::Pod;
use wasdra::internal::model::ClaimRef;

use super::workshop::Workshop;
use crate::support::host::wait_until;

const GRACE: Duration = Duration::from_secs(1);

fn list_pods(shop: &Workshop, names: &[&str]) {
    let pod = |name: &&str| Pod {
        namespace: "default".into(),
        name: (*name).into(),
        containers: Vec::new(),
    };
    shop.node
        .kubelet()
        .set_pods(names.iter().map(pod).collect());
}

#[track_caller]
fn assert_stays(shop: &Workshop, claim: &ClaimRef) {
    sleep(GRACE * 2);
    shop.assert_whole(claim);
}

/// `last_obstacle` is removed, and the whole grace period must pass from then.
#[track_caller]
fn assert_released_after(shop: &Workshop, claim: &ClaimRef, last_obstacle: impl FnOnce()) {
    let since = Instant::now();
    last_obstacle();
    wait_until("the release", || !shop.record(claim).exists());
    assert!(since.elapsed() >= GRACE);
    shop.assert_no_trace(claim);
}

#[test]
fn a_claim_is_released_only_when_the_api_and_the_kubelet_agree() {
    let shop = Workshop::new();
    let _host = shop.run(&["--release-after", "1s"]);
    list_pods(&shop, &["gone-pod"]);
    let (allocated, gone) = (
        shop.prepared("allocated", "dev-0"),
        shop.prepared("gone", "dev-1"),
    );
    shop.node.api.remove_claim(&gone);
    assert_stays(&shop, &gone);
    assert_released_after(&shop, &gone, || list_pods(&shop, &["unrelated"]));

    shop.assert_whole(&allocated);
    let deallocate = || {
        shop.node
            .api
            .edit_claim(&allocated, |claim| claim["status"] = serde_json::json!({}))
    };
    assert_released_after(&shop, &allocated, deallocate);
}

#[test]
fn an_unreachable_kubelet_or_api_server_restarts_the_period() {
    let shop = Workshop::new();
    let _host = shop.run(&["--release-after", "1s"]);
    let (first, second) = (
        shop.prepared("first", "dev-0"),
        shop.prepared("second", "dev-1"),
    );
    shop.node.stop_kubelet();
    shop.node.api.remove_claim(&first);
    assert_stays(&shop, &first);
    assert_released_after(&shop, &first, || shop.node.start_kubelet());

    shop.node.api.set_down(true);
    shop.node.api.remove_claim(&second);
    assert_stays(&shop, &second);
    assert_released_after(&shop, &second, || shop.node.api.set_down(false));
}

#[test]
fn a_release_by_hand_needs_force_for_a_listed_pod_or_a_failing_guest() {
    let shop = Workshop::new();
    let host = shop.run(&[]);
    let [plain, used, stuck] = [("plain", "dev-0"), ("used", "dev-1"), ("stuck", "dev-2")]
        .map(|(n, d)| shop.prepared(n, d));
    list_pods(&shop, &["used-pod"]);

    host.cli(&["release", "default/plain"]);
    shop.assert_no_trace(&plain);
    assert!(
        host.cli_fails(&["release", "default/plain"])
            .contains("no claim")
    );

    assert!(
        host.cli_fails(&["release", "used"])
            .contains("still lists pod default/used-pod")
    );
    shop.assert_whole(&used);
    host.cli(&["release", "used", "--force"]);
    shop.assert_no_trace(&used);

    shop.switch("stuck", true);
    let refusal = host.cli_fails(&["release", stuck.uid.as_str()]);
    assert!(
        refusal.contains("told to stick") && refusal.contains("--force"),
        "{refusal}"
    );
    host.cli(&["release", stuck.uid.as_str(), "--force"]);
    shop.prepared("next", "dev-2");
}
