//! How soon the slices follow a change on the node, or a wipe.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use serde_json::json;
use tokio::time::sleep;

use crate::api::Api;
use crate::figures::{Samples, print};
use crate::subject::Subject;

const DRIVER: &str = "plugs.wasdra.local";
const ROUNDS: u32 = 20;

pub async fn all(api: &Api) -> Result<()> {
    fs::create_dir_all("plugs/dev")?;
    let settings =
        json!({"devices": [{"name": "tty", "groups": [{"paths": [{"path": "/dev/ttyUSB*"}]}]}]});
    let flags = format!(
        "--module builtin:hostdev --driver-name {DRIVER} --host-root plugs --settings-json '{settings}'"
    );
    plug(0)?;
    let _running = Subject::wasdra_with(DRIVER, &flags).start()?;
    api.devices(DRIVER, 1).await?;

    let (mut plugs, mut wipes) = (Samples::default(), Samples::default());
    for round in 1..=ROUNDS {
        let count = round as usize + 1;
        plug(round)?;
        plugs.time(api.devices(DRIVER, count)).await?;
        // A host that has only just written would skip its random wait.
        sleep(Duration::from_secs(1)).await;
        api.wipe(DRIVER).await?;
        wipes.time(api.devices(DRIVER, count)).await?;
    }
    for (change, samples) in [("a hot-plug", plugs), ("a wipe", wipes)] {
        print(
            &format!("From {change} to right slices, median (ms)"),
            samples.median_ms(),
        );
        print("  slowest (ms)", samples.quantile_ms(1.0));
    }
    Ok(())
}

/// Makes a node in the made-up tree. Its major number is one that Linux keeps for examples.
fn plug(number: u32) -> Result<()> {
    Ok(mknodat(
        CWD,
        format!("plugs/dev/ttyUSB{number}"),
        FileType::CharacterDevice,
        Mode::RUSR,
        makedev(42, number),
    )?)
}
