//! The same faults give the same outcomes on a fleet's node and under a real kubelet.

use serde_json::{Value, json};
use wasdra_harness::{Host, Node, Pod, wait_for, wait_until};

use super::{RUN_FOR, SIM, items, text, user};

/// The cases whose pods run in the end. Each has a pod and a claim of its name on each side.
const RECOVERING: [&str; 8] = [
    "error",
    "rpc-error",
    "lost-reply",
    "omitted",
    "extra",
    "bad-unprepare",
    "held-unprepare",
    "plain",
];
/// The cases whose pods never start.
const STUCK: [&str; 2] = ["hopeless", "bad-cdi"];

fn rules() -> String {
    let rules = json!([
        {"point": "prepare", "claim": "????-error", "error": "no power", "times": 2},
        {"point": "prepare", "claim": "*-rpc-error", "rpcError": "no answer", "times": 1},
        {"point": "prepare", "claim": "*-lost-reply", "loseReply": true, "times": 1},
        {"point": "prepare", "claim": "*-omitted", "omitClaim": true, "times": 1},
        {"point": "prepare", "claim": "*-extra", "extraClaim": true, "times": 1},
        {"point": "prepare", "claim": "*-hopeless", "error": "burnt out"},
        {"point": "prepare", "claim": "*-bad-cdi", "badCdiId": true},
        {"point": "unprepare", "claim": "*-bad-unprepare", "error": "busy", "times": 1},
        {"point": "unprepare", "claim": "*-held-unprepare", "hold": true, "id": "hold"},
    ]);
    json!({"rules": rules}).to_string()
}

/// One of the two nodes.
struct Side<'a> {
    cluster: &'a Node,
    host: Host,
    /// `real` or `fake`. The names of its pods and claims start with this.
    prefix: &'static str,
}

#[test]
fn the_same_faults_give_the_same_outcomes_as_under_a_real_kubelet() {
    let cluster = Node::options().gates(&["ResourceHealthStatus"]).start();
    cluster.create_device_class(SIM);
    let rules = rules();
    let flags = [
        ["--module", "builtin:sim"],
        ["--settings-json", r#"{"count": 16}"#],
        ["--policy", "builtin:rules"],
        ["--policy-settings-json", &rules],
    ];
    let flags = flags.as_flattened();
    let side = |prefix, host| Side {
        cluster: &cluster,
        host,
        prefix,
    };
    let real = side("real", cluster.host(flags).start());
    let fake = side("fake", cluster.fleet(flags).args(["--nodes", "1"]).start());
    let [real, fake] = std::thread::scope(|scope| {
        [&real, &fake]
            .map(|side| scope.spawn(|| side.outcomes()))
            .map(|run| run.join().unwrap())
    });

    for (real, fake) in real.iter().zip(&fake) {
        assert_eq!(fake, real, "the fleet's outcome is on the left");
    }
    // Two sides that did nothing would agree too.
    let expected = [
        "error: Running, warnings [\"FailedPrepareDynamicResources: Failed to prepare dynamic resources: prepare \
         dynamic resources: NodePrepareResources failed for ResourceClaim error: no power\"]",
        "error: calls [\"prepare error\", \"prepare error\", \"prepare ok\", \"unprepare ok\"]",
        "hopeless: calls [\"prepare error\", \"unprepare ok\"]",
        "shared: calls [\"prepare ok\", \"unprepare ok\"]",
        "plain: health \"claim:plain\" \"Unhealthy\"",
    ];
    for outcome in expected {
        assert!(
            fake.iter().any(|found| found == outcome),
            "{outcome} is not in {fake:#?}"
        );
    }
}

impl Side<'_> {
    /// Takes each case from start to end, and tells what could be seen of it.
    fn outcomes(&self) -> Vec<String> {
        let (cluster, mut seen) = (self.cluster, Vec::new());
        let all = || RECOVERING.into_iter().chain(STUCK);
        all().for_each(|case| self.create(user(cluster, &self.name(case))));
        self.create(
            user(cluster, &self.name("short"))
                .script("true")
                .annotation(RUN_FOR, "1s"),
        );
        self.create(user(cluster, &self.name("shared")));

        RECOVERING
            .iter()
            .for_each(|case| cluster.wait_running(&self.name(case)));
        for case in &RECOVERING[..5] {
            wait_until("the Event has arrived", || !self.warnings(case).is_empty());
        }
        wait_until("the hopeless pod is tried again", || {
            self.calls("hopeless").len() > 1
        });
        wait_until("the runtime refuses a container", || {
            self.state("bad-cdi") == "CreateContainerError" && !self.warnings("bad-cdi").is_empty()
        });
        for case in all() {
            seen.push(format!(
                "{case}: {}, warnings {:?}",
                self.state(case),
                self.warnings(case)
            ));
        }

        cluster.wait_phase(&self.name("short"), "Succeeded");
        seen.push(format!(
            "short: {}, calls {:?}",
            self.state("short"),
            self.calls("short")
        ));
        self.health_follows_the_device(&mut seen);
        self.a_claim_stays_prepared_for_its_last_pod(&mut seen);

        all().for_each(|case| cluster.delete_pod(&self.name(case)));
        wait_until("the unprepare is held", || {
            self.calls("held-unprepare")
                .contains(&"unprepare held".to_owned())
        });
        seen.push(format!(
            "held-unprepare: still {}",
            cluster.phase(&self.name("held-unprepare"))
        ));
        self.host.cli(["fault", "remove", "hold"]);
        for case in all().chain(["shared"]) {
            cluster.wait_gone(&self.name(case));
            let mut calls = self.calls(case);
            // How often the hopeless pod was tried depends on time. The kubelet's sweep of pods
            // that are gone may repeat an unprepare.
            calls.dedup_by(|a, b| a == b && (case == "hopeless" || a == "unprepare ok"));
            seen.push(format!("{case}: calls {calls:?}"));
        }
        seen
    }

    fn health_follows_the_device(&self, seen: &mut Vec<String>) {
        let name = self.name("plain");
        let device =
            &self.cluster.claim(&name)["status"]["allocation"]["devices"]["results"][0]["device"];
        let mut wait_for_health = |wanted: &str| {
            let claim = wait_for(&format!("the device of {name} is {wanted}"), || {
                let claim = self.container("plain")["allocatedResourcesStatus"][0].clone();
                (claim["resources"][0]["health"] == wanted).then_some(claim)
            });
            let id = text(&claim["resources"][0]["resourceID"]);
            assert!(
                id.starts_with("wasdra.") && id.ends_with(text(device)),
                "{id}"
            );
            seen.push(self.plain(&format!("plain: health {} {wanted:?}", claim["name"])));
        };
        wait_for_health("Healthy");
        for effect in ["--unhealthy", "--vanish"] {
            self.host.cli([
                "fault",
                "add",
                "device",
                "--id",
                "sick",
                "--device",
                text(device),
                effect,
            ]);
            wait_for_health("Unhealthy");
            self.host.cli(["fault", "remove", "sick"]);
            wait_for_health("Healthy");
        }
    }

    fn a_claim_stays_prepared_for_its_last_pod(&self, seen: &mut Vec<String>) {
        let (first, second) = (self.name("shared"), self.name("shared-too"));
        self.cluster.wait_running(&first);
        self.create(Pod::new(&second).claim(&first));
        self.cluster.wait_running(&second);
        self.cluster.delete_pod(&first);
        self.cluster.wait_gone(&first);
        seen.push(format!(
            "shared: calls while one pod is left {:?}",
            self.calls("shared")
        ));
        self.cluster.delete_pod(&second);
        self.cluster.wait_gone(&second);
    }

    fn name(&self, case: &str) -> String {
        format!("{}-{case}", self.prefix)
    }

    fn plain(&self, text: &str) -> String {
        text.replace(&self.name(""), "")
    }

    fn create(&self, pod: Pod) {
        self.cluster.create(match self.prefix {
            "real" => pod.on(&self.cluster.name()),
            _ => pod.on_fleet("fleet"),
        });
    }

    fn container(&self, case: &str) -> Value {
        self.cluster.pod(&self.name(case)).unwrap()["status"]["containerStatuses"][0].clone()
    }

    /// What `kubectl get pods` would show.
    fn state(&self, case: &str) -> String {
        let state = &self.container(case)["state"];
        let reason = state["waiting"]["reason"]
            .as_str()
            .or(state["terminated"]["reason"].as_str());
        reason.map_or_else(|| self.cluster.phase(&self.name(case)), Into::into)
    }

    fn warnings(&self, case: &str) -> Vec<String> {
        let mut events = self.cluster.prepare_failures(&self.name(case));
        // Each container runtime has its own words before these.
        let refusals = self
            .cluster
            .events(&self.name(case))
            .into_iter()
            .filter_map(|event| {
                let (_, cause) = event
                    .strip_prefix("Failed: Error: ")?
                    .split_once("CDI device injection failed")?;
                Some(format!("Failed{cause}"))
            });
        events.extend(refusals);
        let mut events: Vec<_> = events.iter().map(|event| self.plain(event)).collect();
        events.sort();
        events.dedup();
        events
    }

    fn calls(&self, case: &str) -> Vec<String> {
        let calls = self.host.json(["calls", "--claim", &self.name(case)]);
        (items(&calls["calls"]).iter())
            .map(|call| format!("{} {}", text(&call["point"]), text(&call["outcome"])))
            .collect()
    }
}
