use serde_json::json;

use super::*;

fn parse(text: impl AsRef<[u8]>) -> Result<Document> {
    Document::parse("f.yaml", text.as_ref(), &Limits::default())
}

fn value(text: impl AsRef<[u8]>) -> Value {
    parse(text).unwrap().deserialize().unwrap()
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
        assert_eq!(value(text), json!({"a": [1, "b"]}), "{text:?}");
    }
    assert_eq!(value("# nothing"), json!({}));
}

#[test]
fn a_number_that_would_lose_its_digits_stays_text() {
    let value = value("[0403, 0x0403, 1e10, 1.10, 6001, -2, 1.5, '7', !!str 8, no]");
    assert_eq!(
        value,
        json!([
            "0403", "0x0403", "1e10", "1.10", 6001, -2, 1.5, "7", "8", "no"
        ])
    );
}

#[test]
fn aliases_and_merges_are_expanded() {
    let text = "a: &a {y: 2, x: 1}\nb: {y: 3, <<: [*a, {x: 4, w: &k z}]}\n*k : *a";
    assert_eq!(
        parse(text).unwrap().json(),
        r#"{"a":{"x":1,"y":2},"b":{"w":"z","x":1,"y":3},"z":{"x":1,"y":2}}"#
    );
}

/// Stored versions are named by a hash of this text, which the first release took from serde_json.
#[test]
fn the_json_is_what_serde_json_prints_for_the_value() {
    fn any_text(random: &mut fastrand::Rng) -> String {
        let parts = [
            "a", "B", "é", "\"", "\\", "/", "\n", "\u{1}", " ", "1", "🦀",
        ];
        (0..random.usize(..4))
            .map(|_| parts[random.usize(..parts.len())])
            .collect()
    }
    fn any_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        let count = random.usize(..5);
        match random.u8(..if depth == 0 { 6 } else { 10 }) {
            0 => Value::Null,
            1 => random.bool().into(),
            2 => random.i64(..).into(),
            3 => random.u64(..).into(),
            4 => (f64::from(random.i16(..)) / 8.0).into(),
            5 => any_text(random).into(),
            6 => (0..count).map(|_| any_value(random, depth - 1)).collect(),
            _ => (0..count)
                .map(|_| (any_text(random), any_value(random, depth - 1)))
                .collect(),
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let value = json!([any_value(&mut random, 3)]);
        let document = parse(format!("{value:#}")).unwrap();
        assert_eq!(document.json(), value.to_string());
        assert_eq!(Document::from_json("kept", document.json()), document);
    }
}

#[test]
fn ambiguous_files_are_refused_with_the_line() {
    assert!(refusal("a: 1\na: 2").starts_with(r#"f.yaml:2: the key "a" is given twice"#));
    assert!(refusal("a: 1\n---\nb: 2").contains("second YAML document begins on line 3"));
    assert!(refusal(b"a: 1\nb: \xe9").starts_with("f.yaml:2: not UTF-8"));
    assert!(refusal("a: 1\n\0b: 2").starts_with("f.yaml:2: not UTF-8"));
    assert!(refusal(b"\xff\xfea\0:").starts_with("f.yaml:1: not UTF-8"));
    assert!(refusal("[a]: 1").contains("a key must be plain text"));
    assert!(refusal("<<: [1]").contains("takes a mapping"));
    assert!(refusal("a: 1\nb: [").contains("not valid YAML"));
    assert!(refusal("a:\n- b:\u{a0}1\n  c: 2").contains("line 2 has a no-break space"));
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
fn a_guests_complaint_gets_the_line_of_its_field() {
    let text = "---\n---\nbase: &base\n  count: 2\ndrivers:\n- x\n- settings:\n    a: {b: 1}\n    a.b: 1\n    more: *base\n";
    let settings = parse(text).unwrap().part("drivers[1].settings", "{}");
    for (field, line) in [
        ("a", 8),
        ("a.b", 9),
        ("more", 10),
        ("more.count", 4),
        ("absent", 7),
    ] {
        assert_eq!(
            settings.explain(Some(field), "bad"),
            format!("f.yaml:{line}: drivers[1].settings.{field}: bad")
        );
    }
}

#[test]
fn a_complaint_about_flags_names_the_flag() {
    let flags = Document::from_flags(&json!({}));
    assert_eq!(
        flags.explain(Some("rules[2].rpcError"), "bad"),
        "--rpc-error: bad"
    );
    assert_eq!(flags.explain(Some("rules[2]"), "bad"), "bad");
}
