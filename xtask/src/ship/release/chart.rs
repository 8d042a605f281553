//! Packages the Helm chart.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use wasdra_harness::command::CommandExt;
use wasdra_harness::folders::repository;

use super::VERSION;
use crate::ship::manifest::helm;

const LOCAL_IMAGE: &str = "\n  repository: localhost/wasdra\n";

/// Writes the chart into `folder`. By default it then installs the image in `image_repository`.
pub fn package(image_repository: Option<&str>, scratch: &Path, folder: &Path) -> Result<()> {
    let copy = scratch.join("chart");
    let source = repository().join("deploy/chart");
    Command::new("cp").arg("-RL").args([&source, &copy]).run()?;
    if let Some(image_repository) = image_repository {
        let values = copy.join("values.yaml");
        let text = fs::read_to_string(&values)?;
        fs::write(values, with_image(&text, image_repository)?)?;
    }
    let mut package = Command::new(helm()?);
    package.args(["package", "--version", VERSION, "--app-version", VERSION]);
    package.arg("--destination").args([folder, &copy]);
    package.read().map(drop)
}

/// Edits the text, because `helm show values` should still show the comments.
fn with_image(values: &str, image_repository: &str) -> Result<String> {
    ensure!(
        values.matches(LOCAL_IMAGE).count() == 1,
        "the chart's values.yaml must have the line `{}` once",
        LOCAL_IMAGE.trim()
    );
    let quoted = serde_json::to_string(image_repository)?;
    Ok(values.replace(LOCAL_IMAGE, &format!("\n  repository: {quoted}\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_packaged_chart_installs_the_pushed_image() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path();
        package(Some("registry.example.com:5000/a/wasdra"), folder, folder).unwrap();

        let mut template = Command::new(helm().unwrap());
        template.args(["template", "--kube-version=1.34.0"]);
        let rendered = template
            .arg(folder.join(crate::ship::release::Release::chart()))
            .read();
        let image = format!("image: \"registry.example.com:5000/a/wasdra:{VERSION}\"");
        assert!(rendered.unwrap().contains(&image));
    }
}
