//! JUnit XML, which CI systems show as test results.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::model::text::lines;

/// One test case.
pub struct Case<'a> {
    pub name: &'a str,
    pub verdict: Verdict,
    pub duration_ms: u64,
    pub message: &'a str,
    /// Follows the message in the case's text.
    pub advice: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

/// A document with one test suite.
pub fn suite(name: &str, duration_ms: u64, cases: &[Case]) -> io::Result<Vec<u8>> {
    let name = xml_text(name);
    let count = |verdict| {
        cases
            .iter()
            .filter(|case| case.verdict == verdict)
            .count()
            .to_string()
    };
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| {
            xml.create_element("testsuite")
                .with_attributes([
                    ("name", &*name),
                    ("tests", &cases.len().to_string()),
                    ("failures", &count(Verdict::Failed)),
                    ("errors", "0"),
                    ("skipped", &count(Verdict::Skipped)),
                    ("time", &seconds(duration_ms)),
                ])
                .write_inner_content(|xml| {
                    cases
                        .iter()
                        .try_for_each(|case| test_case(xml, &name, case))
                })
                .map(drop)
        })?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

fn test_case(xml: &mut Writer<Vec<u8>>, suite: &str, case: &Case) -> io::Result<()> {
    let detail = xml_text(case.message);
    let text = format!("{detail}\n{}", case.advice);
    let message = ("message", &*detail.replace('\n', " "));
    xml.create_element("testcase")
        .with_attributes([
            ("name", &*xml_text(case.name)),
            ("classname", suite),
            ("time", &seconds(case.duration_ms)),
        ])
        .write_inner_content(|xml| {
            match case.verdict {
                Verdict::Failed => xml.create_element("failure").with_attribute(message),
                Verdict::Skipped => xml.create_element("skipped").with_attribute(message),
                Verdict::Passed => xml.create_element("system-out"),
            }
            .write_text_content(BytesText::new(text.trim_end()))
            .map(drop)
        })
        .map(drop)
}

fn seconds(milliseconds: u64) -> String {
    format!("{}.{:03}", milliseconds / 1000, milliseconds % 1000)
}

/// XML has no way to write control characters or these two.
fn xml_text(text: &str) -> String {
    lines(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
