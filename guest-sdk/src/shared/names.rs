//! Kubernetes' rules for names, labels and taints.

/// The effects that a device's taint may have.
pub const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "None"];

/// Whether `name` is an RFC 1123 label in lower case, as a device's name must be.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_dns_part(name)
}

/// Whether `name` is a DNS subdomain. Kubernetes limits the whole length, but not each part's.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_part)
}

/// Whether `name` can be the name of a driver.
pub fn is_driver_name(name: &str) -> bool {
    name.len() <= 63 && is_dns_subdomain(name)
}

fn is_dns_part(part: &str) -> bool {
    !part.is_empty()
        && !part.starts_with('-')
        && !part.ends_with('-')
        && (part.bytes()).all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Whether `c` may appear in a label's name or value.
pub fn is_label_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

/// Whether `name` can be the part of a label's key after the prefix.
pub fn is_label_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.ends_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_label_char)
}

/// Whether `value` can be a label's value. Unlike a name, it may be empty.
pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_label_name(value)
}

/// Whether `key` is a name with an optional `domain/` prefix, as labels, taints and conditions have.
pub fn is_label_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((domain, name)) => is_dns_subdomain(domain) && is_label_name(name),
        None => is_label_name(key),
    }
}

/// Splits `key[=value]:Effect` into its three parts, unless the API server would refuse the taint.
pub fn parse_taint(text: &str) -> Option<(&str, &str, &str)> {
    let (pair, effect) = text.rsplit_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let is_valid = is_label_key(key) && is_label_value(value) && TAINT_EFFECTS.contains(&effect);
    is_valid.then_some((key, value, effect))
}

/// Whether a granted prefix covers a label. A prefix without a slash is a whole domain:
/// `example.com` does not cover `example.com.evil.org/x`.
pub fn label_prefix_covers(prefix: &str, key: &str) -> bool {
    key.strip_prefix(prefix)
        .is_some_and(|rest| prefix.contains('/') || rest.is_empty() || rest.starts_with('/'))
}

/// Whether a container's environment variable may have this name.
pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| matches!(b, b' '..=b'~') && b != b'=')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_follows_the_api_servers_rule() {
        let (long, too_long) = ("a".repeat(64), "a".repeat(254));
        // The columns are: DNS label, DNS subdomain, label value, label key.
        for (text, expected) in [
            ("a--0", [true, true, true, true]),
            ("a.b", [false, true, true, true]),
            ("A_b", [false, false, true, true]),
            ("a.b/C", [false, false, false, true]),
            ("", [false, false, true, false]),
            (&long, [false, true, false, false]),
            ("a..b", [false, false, true, true]),
            (&too_long, [false; 4]),
            ("a-", [false; 4]),
            ("A/b", [false; 4]),
            ("a/b/c", [false; 4]),
            ("é", [false; 4]),
        ] {
            let rules = [is_dns_label, is_dns_subdomain, is_label_value, is_label_key];
            assert_eq!(rules.map(|rule| rule(text)), expected, "{text}");
        }
    }

    #[test]
    fn only_taints_that_kubernetes_takes_are_parsed() {
        assert_eq!(parse_taint("k:NoExecute"), Some(("k", "", "NoExecute")));
        assert_eq!(
            parse_taint("a.io/k=On_1:None"),
            Some(("a.io/k", "On_1", "None"))
        );
        for bad in [
            "k",
            ":None",
            "k:Evict",
            "a b:None",
            "A/b:None",
            "k=v=w:None",
        ] {
            assert_eq!(parse_taint(bad), None, "{bad}");
        }
    }
}
