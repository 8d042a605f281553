//! What a policy and idleness cost.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::sleep;
use wasdra::internal::admin::{AdminClient, Attachment, ModuleSource, Request, Upload};

use crate::api::Api;
use crate::figures::{Samples, print};
use crate::subject::{Subject, admin_socket};

/// Times the quickest call there is, an unprepare of no claims, so that the policy's part shows.
pub async fn policy(api: &Api) -> Result<()> {
    let subject = Subject::wasdra("policy.wasdra.local", 8, "--allow-faults");
    let _running = subject.start()?;
    api.devices(&subject.driver, 8).await?;
    let client = subject.client().await?;
    let admin = AdminClient::new(admin_socket(&subject.driver));

    // The same module twice, since the host trusts only its own copy to be quick.
    let rules = wasdra::internal::source::builtin("rules")?.bytes;
    let as_file = ModuleSource::Attached(Attachment {
        origin: "rules.wasm".into(),
        bytes: rules.len(),
    });
    for (kind, module, attachments) in [
        ("bundled", ModuleSource::Builtin("rules".into()), Vec::new()),
        ("user's", as_file, vec![&*rules]),
    ] {
        let request = Request::LoadPolicy(Upload {
            signatures: Vec::new(),
            module,
            sha256: None,
            settings: None,
        });
        let load = async || {
            admin
                .send(&request, &attachments)
                .await?
                .next::<Value>()
                .await
        };
        let [mut without, mut with, mut swaps] = std::array::from_fn(|_| Samples::default());
        for _ in 0..10 {
            admin.ask::<Value>(&Request::ClearPolicy).await?;
            for _ in 0..500 {
                without.time(client.unprepare(&[])).await?;
            }
            load().await?;
            for _ in 0..500 {
                with.time(client.unprepare(&[])).await?;
            }
            for _ in 0..20 {
                swaps.time(load()).await?;
            }
        }
        print(
            &format!("A {kind} policy that passes the call, added to the median (µs)"),
            (with.median_ms() - without.median_ms()) * 1e3,
        );
        print("  a swap, already compiled, median (ms)", swaps.median_ms());
    }
    Ok(())
}

pub async fn idle(api: &Api, subject: &Subject) -> Result<()> {
    const MINUTE: Duration = Duration::from_secs(60);
    let running = subject.start()?;
    api.devices(&subject.driver, 128).await?;
    sleep(Duration::from_secs(3)).await;
    let (requests, cpu) = (api.requests().await?, running.cpu()?);
    sleep(MINUTE).await;
    print(
        "Idle for a minute, CPU (% of a core)",
        (running.cpu()? - cpu).div_duration_f64(MINUTE) * 100.0,
    );
    println!(
        "  requests, the kubelet's included: {}",
        api.requests().await?.since(&requests)
    );
    Ok(())
}
