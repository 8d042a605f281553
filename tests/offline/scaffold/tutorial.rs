//! Follows `docs/writing-a-driver.md` and `docs/changing-hardware.md`.

use std::fs;

use wasdra_harness::folders::repository;
use wasdra_harness::manual::{blocks_of, commands, file_of};

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// The code blocks of the steps that need no cluster, each with the text after its opening fence.
fn blocks() -> Vec<(String, String)> {
    let page = read("docs/writing-a-driver.md");
    let (steps, _) = page.split_once("\n## Run it on a node").unwrap();
    blocks_of(steps)
}

#[test]
fn the_hardware_tutorial_leads_to_a_driver_that_passes_every_check() {
    let folder = tempfile::tempdir().unwrap();
    let printed = super::shell(
        folder.path(),
        &commands(blocks_of(&read("docs/changing-hardware.md"))),
    );
    for check in ["restore", "interrupted", "saved-state", "admin-access"] {
        assert!(printed.contains(&format!("ok    {check}")), "{printed}");
    }
}

#[test]
fn the_tutorial_leads_from_an_empty_folder_to_a_checked_driver() {
    let steps = commands(blocks());
    let checks = steps.concat().matches("\nwasdra check ").count();
    assert_eq!(checks, 2, "the project is checked as made and as changed");

    let folder = tempfile::tempdir().unwrap();
    let printed = super::shell(folder.path(), &steps);

    let tests_run = printed.matches("test result: ok. 1 passed").count();
    assert_eq!(tests_run, 2, "{printed}");
    assert!(printed.contains("slot-1"), "{printed}");
}

#[test]
fn the_tutorials_code_is_the_scratch_example_of_at_most_60_lines() {
    let blocks = blocks();
    for file in ["src/lib.rs", "src/tests.rs"] {
        let shown = blocks.iter().find(|(info, _)| file_of(info) == Some(file));
        assert_eq!(shown.unwrap().1, read(&format!("examples/scratch/{file}")));
    }
    assert!(read("examples/scratch/src/lib.rs").lines().count() <= 60);
}
