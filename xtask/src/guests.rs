//! `cargo xtask guests` and `cargo xtask test-guests`.

use anyhow::{Result, ensure};
use wasdra_harness::guests::{self, Guest};

/// All of `all`, or only the one called `name`.
pub fn choose(all: Vec<Guest>, name: Option<&str>) -> Result<Vec<Guest>> {
    match name {
        Some(name) => Ok(vec![guests::named(all, name)?]),
        None => Ok(all),
    }
}

pub fn build(guests: &[Guest]) -> Result<()> {
    for guest in guests {
        let outcome = if guest.refresh()? { "built" } else { "fresh" };
        let size = guest.module.metadata()?.len();
        println!(
            "{outcome} {} ({} KiB)",
            guest.module.display(),
            size.div_ceil(1024)
        );
    }
    Ok(())
}

pub fn check(guests: &[Guest]) -> Result<()> {
    crate::bindings::check()?;
    let mut stale = Vec::new();
    for guest in guests {
        if !guest.is_fresh()? {
            stale.push(guest.name.as_str());
        }
    }
    ensure!(
        stale.is_empty(),
        "stale guests: {}. Run `cargo xtask guests` and commit host/builtin",
        stale.join(", ")
    );
    Ok(())
}
