//! What a user waits for: a pod's start, and the creation of its containers.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use prost::Message;
use serde_json::{Value, json};
use tokio::time::sleep;
use tonic::client::Grpc;
use tonic::transport::Channel;
use wasdra::internal::adapters::connect;
use wasdra_harness::Pod;
use wasdra_harness::command::CommandExt;
use wasdra_harness::node::BUSYBOX;

use crate::api::Api;
use crate::figures::{Samples, compare, print};
use crate::subject::Subject;

const PODS: &str = "/api/v1/namespaces/default/pods";
const RESOURCES: &str = "/apis/resource.k8s.io/v1";
const STARTS: usize = 31;
const TURNS: usize = 10;
const CREATIONS: usize = 30;

/// From a pod's creation to its container's first output. The drivers take turns with a pod that has no claim.
pub async fn starts(api: &Api, subjects: &[Subject]) -> Result<()> {
    let mut trials = Vec::new();
    for subject in subjects {
        trials.push((subject.start()?, Samples::default()));
        add_class(api, &subject.driver).await?;
    }
    let mut without_claim = Samples::default();
    for round in 0..STARTS {
        without_claim.push(start_and_delete(api, &format!("plain-{round}"), None).await?);
        for (at, (subject, (_, samples))) in subjects.iter().zip(&mut trials).enumerate() {
            samples.push(
                start_and_delete(api, &format!("pod-{at}-{round}"), Some(&subject.driver)).await?,
            );
        }
    }
    print(
        "A pod with no claim, creation to start, median (ms)",
        without_claim.median_ms(),
    );
    let column = |(_, samples): &(_, Samples)| {
        vec![
            (
                "A pod with one device, creation to start, median (ms)",
                samples.median_ms(),
            ),
            ("  p90 (ms)", samples.quantile_ms(0.9)),
        ]
    };
    compare(&trials.iter().map(column).collect::<Vec<_>>());
    Ok(())
}

async fn add_class(api: &Api, driver: &str) -> Result<()> {
    api.devices(driver, 1).await?;
    let selector = json!({"cel": {"expression": format!("device.driver == '{driver}'")}});
    let class = json!({"metadata": {"name": driver}, "spec": {"selectors": [selector]}});
    api.send("POST", &format!("{RESOURCES}/deviceclasses"), Some(&class))
        .await
        .map(drop)
}

/// Gives the time that the pod took to start, and its UID.
async fn start(api: &Api, name: &str, class: Option<&str>) -> Result<(Duration, String)> {
    let mut pod = Pod::new(name).script("echo started; trap exit TERM; sleep inf & wait");
    if let Some(class) = class {
        let request = json!({"name": "r", "exactly": {"deviceClassName": class}});
        let claim =
            json!({"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}});
        api.send(
            "POST",
            &format!("{RESOURCES}/namespaces/default/resourceclaims"),
            Some(&claim),
        )
        .await?;
        pod = pod.claim(name);
    }
    let began = Instant::now();
    let pod: Value = api.send("POST", PODS, Some(&pod.into())).await?.parse()?;
    let uid = pod["metadata"]["uid"]
        .as_str()
        .context("the pod has no UID")?;
    let log = format!("/var/log/pods/default_{name}_{uid}/main/0.log");
    while !fs::metadata(&log).is_ok_and(|file| file.len() > 0) {
        ensure!(began.elapsed().as_secs() < 120, "{name} did not start");
        sleep(Duration::from_millis(1)).await;
    }
    Ok((began.elapsed(), uid.into()))
}

async fn start_and_delete(api: &Api, name: &str, class: Option<&str>) -> Result<Duration> {
    let ((took, _), path) = (start(api, name, class).await?, format!("{PODS}/{name}"));
    api.send("DELETE", &path, None).await?;
    while api.send("GET", &path, None).await.is_ok() {
        sleep(Duration::from_millis(50)).await;
    }
    Ok(took)
}

/// The CRI's messages, as far as the creation of a container needs them.
mod cri {
    use prost::Message;

    /// Any message whose first field is a name or an ID.
    #[derive(Clone, Message)]
    pub struct Named {
        #[prost(string, tag = "1")]
        pub name: String,
    }

    /// The config of a container, or without an image that of a sandbox.
    #[derive(Clone, Message)]
    pub struct Config {
        #[prost(message, tag = "1")]
        pub metadata: Option<Named>,
        #[prost(message, tag = "2")]
        pub image: Option<Named>,
    }

    #[derive(Clone, Message)]
    pub struct Creation {
        #[prost(string, tag = "1")]
        pub sandbox_id: String,
        #[prost(message, tag = "2")]
        pub container: Option<Config>,
        #[prost(message, tag = "3")]
        pub sandbox: Option<Config>,
    }
}

async fn call(
    runtime: &mut Grpc<Channel>,
    method: &str,
    request: impl Message + 'static,
) -> Result<cri::Named> {
    runtime.ready().await?;
    let path = format!("/runtime.v1.RuntimeService/{method}").parse()?;
    let answer = runtime.unary(
        tonic::Request::new(request),
        path,
        tonic_prost::ProstCodec::default(),
    );
    Ok(answer.await?.into_inner())
}

/// Times the runtime's CreateContainer with and without wasdra as its plugin. A claim holds a CPU, so
/// wasdra adjusts every container.
pub async fn creations(api: &Api) -> Result<()> {
    const DRIVER: &str = "cpu.wasdra.local";
    let subject = Subject::wasdra_with(
        DRIVER,
        "--module builtin:cpu --settings-json '{reserved: 0}'",
    );
    let first = subject.start()?;
    add_class(api, DRIVER).await?;
    let (_, uid) = start(api, "pinned", Some(DRIVER)).await?;
    print(
        "Resident memory with builtin:cpu (MB)",
        first.megabytes("VmRSS")?,
    );
    drop(first);

    let filter = format!(
        r#"labels."io.kubernetes.pod.uid"=={uid},labels."io.cri-containerd.kind"==sandbox"#
    );
    let sandbox = Command::new("ctr")
        .args(["containers", "list", "--quiet", &filter])
        .read()?;
    let named = |name: &str| Some(cri::Named { name: name.into() });
    let creation = cri::Creation {
        sandbox_id: sandbox.trim().into(),
        container: Some(cri::Config {
            metadata: named("timed"),
            image: named(BUSYBOX),
        }),
        sandbox: Some(cri::Config {
            metadata: named("pinned"),
            image: None,
        }),
    };
    let mut runtime = Grpc::new(connect("/run/containerd/containerd.sock".as_ref()).await?);
    let [mut without, mut with] = std::array::from_fn(|_| Samples::default());
    for _ in 0..TURNS {
        for (samples, has_plugin) in [(&mut without, false), (&mut with, true)] {
            let _host = has_plugin.then(|| subject.start()).transpose()?;
            sleep(Duration::from_secs(1)).await;
            for _ in 0..CREATIONS {
                let created = samples
                    .time(call(&mut runtime, "CreateContainer", creation.clone()))
                    .await?;
                let spec = Command::new("ctr")
                    .args(["containers", "info", "--spec", &created.name])
                    .read()?;
                ensure!(
                    spec.contains(r#""cpus": "#) == has_plugin,
                    "the plugin's part is not what is timed"
                );
                call(&mut runtime, "RemoveContainer", created).await?;
            }
        }
    }
    print(
        "A container's creation with no plugin, median (ms)",
        without.median_ms(),
    );
    print(
        "  added by wasdra as an NRI plugin (ms)",
        with.median_ms() - without.median_ms(),
    );
    Ok(())
}
