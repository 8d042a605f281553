use serde_json::json;

use super::*;

fn parse(text: impl AsRef<[u8]>) -> Result<Document> {
    Document::parse("f.yaml", text.as_ref(), &Limits::default())
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16: Vec<u8> = "\u{feff}a: [1, b]\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for text in [
        &b"a: [1, b]"[..],
        b"\xef\xbb\xbfa:\r\n- 1 # one\r\n- b\r\n",
        b"# title\n---\n---\na: [1, b]\n...\n---\n# nothing\n",
        b"{\n\t\"a\": [1,\"b\"]\n}",
        &utf16,
    ] {
        assert_eq!(
            parse(text).unwrap().value,
            json!({"a": [1, "b"]}),
            "{text:?}"
        );
    }
    assert_eq!(parse("# nothing").unwrap().value, json!({}));
}

#[test]
fn a_number_that_would_lose_its_digits_stays_text() {
    let value = parse("[0403, 0x0403, 1e10, 1.10, 6001, -2, 1.5, '7', !!str 8, no]")
        .unwrap()
        .value;
    assert_eq!(
        value,
        json!([
            "0403", "0x0403", "1e10", "1.10", 6001, -2, 1.5, "7", "8", "no"
        ])
    );
}

#[test]
fn aliases_and_merges_are_expanded() {
    let value = parse("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")
        .unwrap()
        .value;
    assert_eq!(value["b"], json!({"x": 1, "y": 3}));
}

#[test]
fn ambiguous_files_are_refused_with_the_line() {
    assert!(refusal("a: 1\na: 2").starts_with(r#"f.yaml:2: the key "a" is given twice"#));
    assert!(refusal("a: 1\n---\nb: 2").contains("second YAML document begins on line 3"));
    assert!(refusal(b"a: 1\nb: \xe9").starts_with("f.yaml:2: not UTF-8"));
    assert!(refusal("a: 1\nb: [").contains("not valid YAML"));
}

#[test]
fn a_slip_from_pasting_is_named_on_its_own_line() {
    for (text, line, cause) in [
        ("a:\u{a0}1\nb: 2", 1, "no-break space"),
        ("{\n// why\n\"a\": 1}", 2, "starts with #"),
        ("```yaml\na: 1\n```", 1, "remove the"),
        ("a: 1\nb: {path: /dev/tty[US]*}", 2, "in quotes"),
    ] {
        let error = refusal(text);
        assert!(
            error.starts_with(&format!("f.yaml:{line}:")) && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn nesting_and_alias_expansion_are_bounded() {
    assert!(refusal("[".repeat(65) + &"]".repeat(65)).contains("--max-config-depth"));
    let chain: String = (1..70)
        .map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1))
        .collect();
    assert!(refusal(format!("a0: &a0 x\n{chain}")).contains("--max-config-depth"));

    let bomb: String = (1..30)
        .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
        .collect();
    let limits = Limits {
        config_size: 10_000,
        ..Limits::default()
    };
    let error = Document::parse("f", format!("a0: &a0 x\n{bomb}").as_bytes(), &limits).unwrap_err();
    assert!(error.to_string().contains("aliases expanded"), "{error}");
}

#[test]
fn a_guests_complaint_gets_its_line_and_a_suggestion() {
    let file = parse("drivers:\n- settings:\n    a.b: 1\n    cuont: 2\n").unwrap();
    let settings = file.part(
        "drivers[0].settings",
        file.value["drivers"][0]["settings"].clone(),
    );
    assert_eq!(
        settings.explain(Some("a.b"), "bad"),
        "f.yaml:3: drivers[0].settings.a.b: bad"
    );
    assert_eq!(
        settings.explain(None, "unknown field `cuont`, expected `count` or `pools`"),
        "f.yaml:4: drivers[0].settings.cuont: unknown field `cuont`, expected `count` or `pools`; did you mean `count`?"
    );
}
