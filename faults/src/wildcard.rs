//! Wildcard names, such as `*.api.test`. As in DNS (RFC 4592), one stands for names at any depth below its domain.

/// Stands in for the `*` where a client must be given a name.
const EXAMPLE_LABEL: &str = "any";

/// What follows the `*`, if `name` is a wildcard.
pub fn suffix(name: &str) -> Option<&str> {
    name.strip_prefix('*').filter(|suffix| suffix.starts_with('.'))
}

/// The name that resolves to a wildcard's own host.
pub fn example(name: &str) -> Option<String> {
    suffix(name).map(|suffix| format!("{EXAMPLE_LABEL}{suffix}"))
}

pub fn is_label(label: &str) -> bool {
    (1..=63).contains(&label.len())
        && !label.starts_with('-')
        && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
}

/// The wildcards that `name` is under, the closest first.
pub(crate) fn above(name: &str) -> impl Iterator<Item = String> {
    let is_plain = name.split('.').all(is_label);
    name.match_indices('.').filter(move |_| is_plain).map(|(at, _)| format!("*{}", &name[at..]))
}

/// Whether `name` is a wildcard with some name under it that `glob` matches.
pub fn may_match(glob: &str, name: &str) -> bool {
    let Some(suffix) = suffix(name) else { return false };
    let tail = glob.rsplit('*').next().unwrap_or(glob);
    (glob.contains('*') || glob.len() > suffix.len())
        && tail.bytes().rev().zip(suffix.bytes().rev()).all(|(wanted, own)| wanted == own || wanted == b'?')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_may_match_only_names_below_the_domain() {
        for glob in ["eu.api.test", "a.b.api.test", "eu-*", "*.test", "eu-?.api.tes?", "eu*-1.api.test"] {
            assert!(may_match(glob, "*.api.test"), "{glob}");
        }
        for glob in ["api.test", ".api.test", "eu.web.test", "*.web.test", "eu-*.api"] {
            assert!(!may_match(glob, "*.api.test"), "{glob}");
        }
        assert!(!may_match("*", "api.test"));
    }
}
