use super::*;

/// Collects changes until `last` is among them. Events arrive in order, so all earlier ones are in.
async fn changes_until(watch: &PathWatch, last: &Path) -> BTreeSet<PathBuf> {
    let mut seen = BTreeSet::new();
    while !seen.contains(last) {
        let changed = tokio::time::timeout(Duration::from_secs(60), watch.changed());
        changed.await.expect("no change was reported");
        seen.extend(watch.take());
    }
    seen
}

#[tokio::test]
async fn a_path_is_followed_as_its_folders_come_and_are_replaced() {
    let root = tempfile::tempdir().unwrap();
    let (folder, file) = (root.path().join("a"), root.path().join("a/file"));
    let watch = PathWatch::changes();
    assert!(watch.set(vec![file.clone()]) && !watch.set(vec![file.clone()]));

    fs::write(root.path().join("unrelated"), "").unwrap();
    fs::create_dir(&folder).unwrap();
    assert_eq!(changes_until(&watch, &folder).await.len(), 1);
    assert!(watch.set(vec![file.clone()]));

    fs::rename(&folder, root.path().join("old")).unwrap();
    fs::create_dir(&folder).unwrap();
    changes_until(&watch, &folder).await;
    assert!(watch.set(vec![file.clone()]));
    fs::write(&file, "").unwrap();
    changes_until(&watch, &file).await;
}

#[tokio::test]
async fn subscribers_to_one_folder_get_their_own_kinds_and_outlive_each_other() {
    let root = tempfile::tempdir().unwrap();
    let [stays, goes] = ["stays", "goes"].map(|name| root.path().join(name));
    let (changes, removals) = (PathWatch::changes(), PathWatch::removals());
    changes.set(vec![root.path().into()]);
    removals.set(vec![root.path().into()]);

    fs::write(&stays, "").unwrap();
    fs::write(&goes, "").unwrap();
    assert!(changes_until(&changes, &goes).await.contains(&stays));
    drop(changes);
    fs::remove_file(&goes).unwrap();
    assert_eq!(changes_until(&removals, &goes).await.len(), 1);
}

#[tokio::test]
async fn a_write_to_a_pipe_is_no_change_but_one_to_a_file_is() {
    let root = tempfile::tempdir().unwrap();
    let [pipe, file] = ["pipe", "file"].map(|name| root.path().join(name));
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::write(&file, "").unwrap();
    let watch = PathWatch::changes();
    watch.set(vec![root.path().into()]);

    drop(
        fs::File::options()
            .read(true)
            .write(true)
            .open(pipe)
            .unwrap(),
    );
    fs::write(&file, "new").unwrap();
    assert_eq!(changes_until(&watch, &file).await.len(), 1);
}

#[tokio::test]
async fn more_changes_than_are_kept_stand_for_the_whole_folder() {
    let root = tempfile::tempdir().unwrap();
    let (watch, witness) = (PathWatch::names(), PathWatch::names());
    let last = root.path().join("last");
    watch.set(vec![root.path().into()]);
    witness.set(vec![last.clone()]);
    for number in 0..MAX_PENDING + 10 {
        fs::write(root.path().join(number.to_string()), "").unwrap();
    }
    fs::write(&last, "").unwrap();
    changes_until(&witness, &last).await;

    let changed = watch.take();
    assert!(changed.contains(root.path()) && changed.len() == MAX_PENDING + 1);
}
