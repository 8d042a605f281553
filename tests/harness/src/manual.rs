//! Reads the commands out of a page of the manual, so that a test can run them.

/// The code blocks of a page, each with the text after its opening fence.
pub fn blocks_of(page: &str) -> Vec<(String, String)> {
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks = blocks.filter_map(|block| block.split_once('\n'));
    blocks
        .map(|(info, code)| (info.into(), code.into()))
        .collect()
}

/// The file that a block's fence names with `file=`.
pub fn file_of(info: &str) -> Option<&str> {
    info.split_once(" file=").map(|(_, file)| file)
}

/// The commands that a reader runs, with those that write the files.
pub fn commands(blocks: Vec<(String, String)>) -> Vec<String> {
    let steps = blocks
        .into_iter()
        .filter_map(|(info, code)| match file_of(&info) {
            Some(file) => Some(format!("cat > {file} <<'END'\n{code}END")),
            None => (info == "sh").then_some(code),
        });
    steps.collect()
}
