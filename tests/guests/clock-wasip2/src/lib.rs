//! A driver that uses WASI's clocks, random numbers and output. Built for
//! `wasm32-unknown-unknown`, it would crash in `prepare`.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant, SystemTime};

use wasdra_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Clock {}

impl Driver for Clock {
    fn describe(&self) -> Result<Description> {
        let grants = Grants::new().write("/run/clock");
        Ok(Description::new().grants(grants).needs_unprepare())
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        Ok(Inventory::of([Device::new("clock-0")]))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        let start = Instant::now();
        std::thread::sleep(Duration::from_millis(1));
        println!("slept for {:?}", start.elapsed());
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        node::make_dir("/run/clock")?;
        node::write(node::join("/run/clock", &claim.uid), now.to_string())?;
        let token = RandomState::new().hash_one(now);
        Ok(Prepared::new().edits(Edits::new().env("TOKEN", token.to_string())))
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        Ok(node::remove(node::join("/run/clock", &claim.uid))?)
    }
}

export!(Clock as Driver);
