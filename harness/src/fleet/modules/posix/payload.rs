//! Finds the call in a module as Ansible sends it.

use serde_json::{Map, Value};

use crate::fleet::modules::ModuleCall;

/// From the wrapper of a Python module, which holds the arguments as the `repr` of their JSON.
pub(super) fn in_wrapper(wrapper: &[u8]) -> Option<ModuleCall> {
    let wrapper = String::from_utf8_lossy(wrapper);
    let start = wrapper.find("'{\"ANSIBLE_MODULE_ARGS\"")? + 1;
    let mut parameters: Value = serde_json::from_str(&unescape(&wrapper[start..])?).ok()?;
    named(std::mem::take(parameters.get_mut("ANSIBLE_MODULE_ARGS")?.as_object_mut()?))
}

/// From the file beside a module in another language, which holds JSON or `key=value` words.
pub(super) fn in_arguments(file: &[u8]) -> Option<ModuleCall> {
    named(serde_json::from_slice(file).ok().or_else(|| {
        let words = shlex::split(std::str::from_utf8(file).ok()?)?;
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        Some(pairs.map(|(key, value)| (key.to_owned(), value.into())).collect())
    })?)
}

/// A built-in module goes by its short name, however the task spells it.
fn named(arguments: Map<String, Value>) -> Option<ModuleCall> {
    let mut call = ModuleCall::new(arguments)?;
    call.name =
        call.name.trim_start_matches("ansible.legacy.").trim_start_matches("ansible.builtin.").to_owned();
    Some(call)
}

/// A Python string up to its closing single quote. JSON as Python writes it is printable ASCII, so the only escapes
/// are those of the backslash and the quote.
fn unescape(literal: &str) -> Option<String> {
    let (mut text, mut characters) = (String::new(), literal.chars());
    loop {
        text.push(match characters.next()? {
            '\'' => return Some(text),
            '\\' => characters.next()?,
            other => other,
        });
    }
}
