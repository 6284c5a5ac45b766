//! The PowerShell modules that Ansible sends.

use serde_json::{Map, Value, json};

use crate::fleet::modules::{ModuleCall, Output, Platform};

/// Every module succeeds and reports no change.
pub(super) struct Unchanging;

impl Platform for Unchanging {
    fn perform(&mut self, _: &ModuleCall, printed: &Output) -> Value {
        json!({"changed": false, "ping": "pong", "rc": printed.exit, "stdout": printed.stdout, "stderr": printed.stderr})
    }
}

/// The name and arguments of the PowerShell module that Ansible sent, if `input` is one. It comes as a wrapper, four
/// NULs and a JSON manifest, whose layout differs between releases but always holds the arguments as one object.
pub(super) fn ansible_module(input: &[u8]) -> Option<ModuleCall> {
    fn arguments(value: &Value) -> Option<&Map<String, Value>> {
        match value {
            Value::Object(fields) if fields.contains_key("_ansible_module_name") => Some(fields),
            Value::Object(fields) => fields.values().find_map(arguments),
            Value::Array(items) => items.iter().find_map(arguments),
            _ => None,
        }
    }
    let manifest: Value =
        serde_json::from_slice(&input[input.iter().rposition(|&byte| byte == 0)? + 1..]).ok()?;
    ModuleCall::new(arguments(&manifest)?.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_named_in_the_manifests_of_2_16_and_2_19() {
        let arguments = r#"{"data": "x", "_ansible_module_name": "win_ping", "_ansible_debug": false}"#;
        for manifest in [
            format!(r#"{{"module_args": {arguments}}}"#),
            format!(r#"{{"actions": [{{"params": {{"Variables": [{{"Value": {arguments}}}]}}}}]}}"#),
        ] {
            assert_eq!(
                ansible_module(format!("wrapper\0\0\0\0\n{manifest}").as_bytes()).unwrap().to_string(),
                r#"win_ping {"data":"x"}"#
            );
        }
        assert!(ansible_module(b"plain input\0").is_none());
    }
}
