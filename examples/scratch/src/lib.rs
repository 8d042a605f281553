//! Gives each claim an empty folder on the node, and deletes it afterwards.

use wasdra_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Scratch {
    root: Option<String>,
    slots: Option<u16>,
}

impl Scratch {
    fn root(&self) -> &str {
        self.root.as_deref().unwrap_or("/var/lib/scratch")
    }
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    path: Option<String>,
}

impl Driver for Scratch {
    fn describe(&self) -> Result<Description> {
        if !self.root().starts_with('/') {
            return Err(Error::setting("root", "must be an absolute path"));
        }
        let folders = node::join(self.root(), "*");
        let grants = Grants::new().write(self.root()).writable_mount(folders);
        let description = Description::new().driver_name("scratch.example.com");
        Ok(description.grants(grants).needs_unprepare())
    }

    fn discover(&self, _: &Context) -> Result<Inventory> {
        let slot = |n| Device::new(format!("slot-{n}")).attribute("index", n);
        Ok(Inventory::of((0..self.slots.unwrap_or(4)).map(slot)))
    }

    fn prepare(&self, _: &Context, claim: &Claim) -> Result<Prepared> {
        let path = claim.devices[0].config::<Parameters>()?.path;
        let path = path.unwrap_or("/scratch".into());
        let folder = node::join(self.root(), &claim.uid);
        node::make_dir(&folder)?;
        node::set_mode(&folder, 0o777)?; // The container may run as any user.
        Ok(Prepared::new().edits(Edits::new().writable_mount(folder, path)))
    }

    fn unprepare(&self, _: &Context, claim: &Claim) -> Result<()> {
        Ok(node::remove(node::join(self.root(), &claim.uid))?)
    }
}

export!(Scratch as Driver);

#[cfg(test)]
mod tests;
