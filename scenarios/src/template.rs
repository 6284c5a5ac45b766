//! `{name}` placeholders. Only known names are replaced, so JSON, shell and Jinja braces need no escaping;
//! `{{name}}` gives a literal `{name}`.

/// The placeholders that are filled in when the scenario runs, which params therefore cannot be called.
pub const RUN_TIME: [&str; 14] = [
    "host",
    "port",
    "address",
    "op",
    "n",
    "ca",
    "files",
    "dir",
    "inventory",
    "key",
    "known_hosts",
    "ssh_config",
    "sshd_config",
    "results",
];

/// The name that `text` starts with, up to a closing brace.
fn leading_name(text: &str) -> Option<&str> {
    let end = text.find(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '-'))?;
    (end > 0 && text[end..].starts_with('}')).then(|| &text[..end])
}

/// Replaces each placeholder that `value_of` knows. What is put in is not searched again.
pub fn fill<T: AsRef<str>>(template: &str, mut value_of: impl FnMut(&str) -> Option<T>) -> String {
    let mut filled = String::with_capacity(template.len());
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('{') {
        filled.push_str(before);
        rest = after;
        match leading_name(after).and_then(|name| Some((name, value_of(name)?))) {
            Some((name, _))
                if before.is_empty() && filled.ends_with('{') && after[name.len()..].starts_with("}}") =>
            {
                filled.extend([name, "}"]);
                rest = &after[name.len() + 2..];
            }
            Some((name, value)) => {
                filled.push_str(value.as_ref());
                rest = &after[name.len() + 1..];
            }
            None => filled.push('{'),
        }
    }
    filled + rest
}

/// A template that gives `text` when every placeholder of the run has a value.
pub fn escape(text: &str) -> String {
    RUN_TIME
        .iter()
        .fold(text.to_owned(), |text, name| text.replace(&format!("{{{name}}}"), &format!("{{{{{name}}}}}")))
}

/// Whether filling in `placeholder` puts its value into `template`.
pub fn uses(template: &str, placeholder: &str) -> bool {
    let with = |value| fill(template, |name| (name == placeholder).then_some(value));
    with("a") != with("b")
}

/// The names of the would-be placeholders in `template`.
pub fn names(template: &str) -> impl Iterator<Item = &str> {
    template.split('{').skip(1).filter_map(leading_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_comes_through_whole() {
        for text in ["{host}:{port}", "{{host}}", "{{{key}}", "{dir}{dir}}", r#"{"a":{n}}"#, "{other} {"] {
            let escaped = escape(text);
            assert_eq!(fill(&escaped, |name| RUN_TIME.contains(&name).then_some("!")), text);
            assert!(RUN_TIME.iter().all(|name| !uses(&escaped, name)), "{text}");
        }
        assert!(uses("http://{host}/", "host"));
    }

    #[test]
    fn only_known_names_are_replaced() {
        let filled = |template| fill(template, |name| (name == "host").then_some("{host}!"));
        assert_eq!(filled("http://{host}/{other}"), "http://{host}!/{other}");
        assert_eq!(filled(r#"{"a":{"b":{host}}}"#), r#"{"a":{"b":{host}!}}"#);
        assert_eq!(filled("{{host}} {{ host }} {{other}} {host"), "{host} {{ host }} {{other}} {host");
    }
}
