//! Which labels may be written. A feature file has no escaping, so this is also what keeps a
//! guest's text from becoming further lines.

use super::Labels;
use crate::model::text::quoted;
use crate::model::{is_dns_subdomain, is_label_name, is_label_value};

const NAME_RULE: &str =
    "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

/// Splits `offered` into the valid labels and a message for each of the others.
pub fn sift(offered: &Labels) -> (Labels, Vec<String>) {
    let (mut valid, mut refused) = (Labels::new(), Vec::new());
    for (key, value) in offered {
        match check(key, value) {
            Ok(()) => drop(valid.insert(key.clone(), value.clone())),
            Err(cause) => refused.push(format!("label {} is left out: {cause}", quoted(key))),
        }
    }
    (valid, refused)
}

fn check(key: &str, value: &str) -> Result<(), String> {
    let Some((prefix, name)) = key.split_once('/').filter(|(p, _)| is_dns_subdomain(p)) else {
        return Err("it needs a DNS name as its prefix, as in example.com/name".into());
    };
    if is_reserved(prefix) {
        return Err("Kubernetes reserves its prefix; use feature.node.kubernetes.io".into());
    }
    if !is_label_name(name) {
        return Err(format!("its name must be {NAME_RULE}"));
    }
    if !is_label_value(value) {
        return Err(format!("its value {} must be {NAME_RULE}", quoted(value)));
    }
    Ok(())
}

/// Node Feature Discovery's rule, applied to the Node too so that both ways give the same labels.
fn is_reserved(prefix: &str) -> bool {
    let within = |domain: &str| {
        (prefix.strip_suffix(domain)).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    within("kubernetes.io")
        && !within("feature.node.kubernetes.io")
        && !within("profile.node.kubernetes.io")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_prefixed_labels_of_valid_syntax_pass() {
        for (key, value) in [
            ("example.com/a", ""),
            ("feature.node.kubernetes.io/cpu-cpuid.AVX2", "true"),
            ("gpu.profile.node.kubernetes.io/a", "6.1.0_rc-1"),
            ("notkubernetes.io/a", "b"),
        ] {
            assert_eq!(check(key, value), Ok(()), "{key}");
        }
        for (key, value) in [
            ("bare", "true"),
            ("example.com/", "true"),
            ("example.com/a/b", "true"),
            ("example.com/a=b", "true"),
            ("# +expiry-time/a", "true"),
            ("example.com/a", "true\nother.com/b=true"),
            ("example.com/a", "-1"),
            ("example.com/a", &"x".repeat(64)),
            ("node-role.kubernetes.io/control-plane", ""),
            ("kubernetes.io/hostname", "other"),
        ] {
            assert!(check(key, value).is_err(), "{key}={value}");
        }
    }
}
