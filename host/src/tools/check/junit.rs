//! A report as JUnit XML, which CI systems show as test results.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Finding, Outcome, Report};
use crate::model::text::lines;

/// One test suite, with a test case for each check. A warning passes, and keeps its text.
pub fn junit(report: &Report) -> io::Result<Vec<u8>> {
    let module = xml_text(&report.module);
    let time = seconds(report.checks.iter().map(|check| check.duration_ms).sum());
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .write_inner_content(|xml| {
            xml.create_element("testsuite")
                .with_attributes([
                    ("name", &*module),
                    ("tests", &report.checks.len().to_string()),
                    ("failures", &report.count(Outcome::Failed).to_string()),
                    ("errors", "0"),
                    ("skipped", &report.count(Outcome::Skipped).to_string()),
                    ("time", &time),
                ])
                .write_inner_content(|xml| {
                    (report.checks.iter()).try_for_each(|finding| test_case(xml, &module, finding))
                })
                .map(drop)
        })?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

fn test_case(xml: &mut Writer<Vec<u8>>, module: &str, finding: &Finding) -> io::Result<()> {
    let detail = xml_text(&finding.detail);
    let text = format!("{detail}\n{}", finding.advice.unwrap_or_default());
    let message = ("message", &*detail.replace('\n', " "));
    xml.create_element("testcase")
        .with_attributes([
            ("name", finding.name.as_str()),
            ("classname", module),
            ("time", &seconds(finding.duration_ms)),
        ])
        .write_inner_content(|xml| {
            match finding.outcome {
                Outcome::Failed => xml.create_element("failure").with_attribute(message),
                Outcome::Skipped => xml.create_element("skipped").with_attribute(message),
                Outcome::Passed | Outcome::Warned => xml.create_element("system-out"),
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
