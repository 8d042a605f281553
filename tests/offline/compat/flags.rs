//! Commands and their flags, as `-h` shows them.

use super::{Facts, assert_facts_hold};
use crate::support::host::{succeed, wasdra};

#[test]
fn every_command_keeps_its_flags_with_their_variables_and_defaults() {
    assert_facts_hold("flags.txt", &all());
}

pub fn all() -> Facts {
    let mut facts = Facts::new();
    add_command(&[], &mut facts);
    facts
}

fn add_command(words: &[&str], facts: &mut Facts) {
    let command = [&["wasdra"], words].concat().join(" ");
    let help = succeed(wasdra().args(words).arg("-h"));
    let mut arguments = 0;
    for (section, entry) in entries(&help) {
        let (head, about) = entry.split_once("  ").unwrap_or((&entry, ""));
        let subject = match section {
            "Commands:" if head == "help" => continue,
            "Commands:" => {
                add_command(&[words, &[head]].concat(), facts);
                continue;
            }
            "Arguments:" => {
                arguments += 1;
                format!("{command} argument {arguments}")
            }
            _ => add_flag(&command, head, facts),
        };
        facts.extend(notes(about).iter().map(|note| format!("{subject} {note}")));
        if section == "Arguments:" {
            facts.insert(subject);
        }
    }
    facts.insert(command);
}

/// Each entry of a help text with its section's title. An entry's further lines are joined to it.
fn entries(help: &str) -> Vec<(&str, String)> {
    const DEEPEST_ENTRY: usize = "  -o, ".len();
    let (mut section, mut entries) = ("", Vec::<(&str, String)>::new());
    for line in help.lines().filter(|line| !line.trim().is_empty()) {
        match line.len() - line.trim_start().len() {
            0 => section = line,
            1..=DEEPEST_ENTRY => entries.push((section, line.trim().to_owned())),
            _ if section.starts_with("Usage:") => {}
            _ => entries.last_mut().unwrap().1 += &format!("  {}", line.trim()),
        }
    }
    entries
}

/// Takes a head such as `-o, --output <FORMAT>`, and gives the command with the long name.
fn add_flag(command: &str, head: &str, facts: &mut Facts) -> String {
    let words: Vec<_> = head.split([' ', ',']).collect();
    let long = words.iter().find(|word| word.starts_with("--"));
    let subject = format!("{command} {}", long.expect(head));
    if !head.starts_with("--") {
        facts.insert(format!("{subject} short {}", words[0]));
    }
    let value = match (head.contains("[<"), head.contains('<')) {
        (true, _) => "may take a value",
        (_, true) => "takes a value",
        _ => "takes no value",
    };
    facts.insert(format!("{subject} {value}"));
    subject
}

/// What the square brackets in an entry's text say.
fn notes(about: &str) -> Vec<String> {
    let note = |label: &str| Some(about.split_once(label)?.1.split_once(']')?.0);
    let variable = note("[env: ").and_then(|text| text.split('=').next());
    // A default with a space in it is a description, which may be reworded.
    let default = note("[default: ").filter(|text| !text.contains(' '));
    let choices = note("[possible values: ").into_iter();
    (variable.map(|name| format!("env {name}")).into_iter())
        .chain(default.map(|value| format!("default {value}")))
        .chain(
            choices
                .flat_map(|list| list.split(", "))
                .map(|value| format!("accepts {value}")),
        )
        .collect()
}
