//! Commands on `ssh` and `winrm` hosts. Nothing is executed: the host's script, or a fault, gives the result.

use flakeline_faults::kinds::Protocol;
use flakeline_faults::relay::Exchange;
use flakeline_scenarios::plan::hosts::Script;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::record::ledger::Ledger;

pub(super) struct Work {
    /// As the script matches it and the ledger names it.
    pub command: String,
    pub stdout: String,
    pub stderr: String,
    pub exit: u32,
    /// Unset if it never ends.
    pub ends: Option<Instant>,
}

impl Work {
    /// `input` is the command's standard input, if it reads any.
    pub fn start(ledger: &Ledger, script: &Script, exchange: &Exchange, command: &str, input: &[u8]) -> Self {
        let module = ansible_module(input);
        let command = module.as_deref().unwrap_or(command).trim().to_owned();
        let entry = script.entry_for(&command);
        let fault = exchange.protocol_fault(|fault| match fault {
            Protocol::Endless | Protocol::Error { .. } => true,
            Protocol::Status { .. }
            | Protocol::GoAway
            | Protocol::ShortBody
            | Protocol::NoCloseNotify
            | Protocol::WsmanFault { .. } => false,
        });
        if !entry.is_idempotent && !matches!(fault, Some(Protocol::Error { after_acting: false, .. })) {
            ledger.execute_command(exchange, &command);
        }
        let (stdout, stderr, exit) = match &fault {
            Some(Protocol::Error { exit, message, .. }) => (None, message.clone(), *exit),
            _ => (entry.stdout.clone(), entry.stderr.clone(), entry.exit),
        };
        let (stdout, stderr) = match (stdout, &module) {
            (Some(stdout), _) => (stdout, stderr),
            (None, Some(_)) if exit == 0 => {
                (json!({"changed": false, "ping": "pong", "rc": 0}).to_string(), stderr)
            }
            (None, Some(_)) => {
                (json!({"failed": true, "msg": stderr, "rc": exit}).to_string(), String::new())
            }
            (None, None) if exit == 0 => (format!("{}\n", exchange.host().spec().name), stderr),
            (None, None) => (String::new(), stderr),
        };
        let takes = match fault {
            Some(Protocol::Endless) => None,
            Some(Protocol::Error { after_acting: false, .. }) => Some(Default::default()),
            _ => entry.takes,
        };
        Self { command, stdout, stderr, exit, ends: takes.map(|takes| Instant::now() + takes) }
    }

    pub fn is_running(&self) -> bool {
        self.ends.is_none_or(|ends| Instant::now() < ends)
    }

    pub async fn finish(&self) {
        match self.ends {
            None => std::future::pending().await,
            Some(ends) if self.is_running() => tokio::time::sleep_until(ends).await,
            Some(_) => {}
        }
    }
}

/// The name and arguments of the PowerShell module that Ansible sent, if `input` is one. It comes as a wrapper, four
/// NULs and a JSON manifest, whose layout differs between releases but always holds the arguments as one object.
fn ansible_module(input: &[u8]) -> Option<String> {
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
    let mut arguments = arguments(&manifest)?.clone();
    let name = arguments["_ansible_module_name"].as_str()?.to_owned();
    arguments.retain(|key, _| !key.starts_with("_ansible_"));
    Some(format!("{name} {}", Value::Object(arguments)))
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
                ansible_module(format!("wrapper\0\0\0\0\n{manifest}").as_bytes()).unwrap(),
                r#"win_ping {"data":"x"}"#
            );
        }
        assert_eq!(ansible_module(b"plain input\0"), None);
    }
}
