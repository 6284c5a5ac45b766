//! The `ansible` stack.

use super::remote::SSH_CLIENT;
use super::{Info, Launch, Need, Stack, Type, adapter};
use crate::plan::hosts::{Group, SSH, WINRM};

pub(super) const ANSIBLE: Info = Info {
    name: "ansible",
    launch: Launch::Ansible(adapter!("flakeline_callback.py")),
    speaks: &[&SSH, &WINRM],
    server: None,
    needs: |stack, groups| {
        let transport = match connection(stack, groups) {
            "winrm" => Need::Module("winrm", "pywinrm"),
            "psrp" => Need::Module("pypsrp", "pypsrp"),
            _ => SSH_CLIENT,
        };
        vec![Need::Program("ansible-playbook", "pip install ansible"), transport]
    },
    options: &[&[
        ("playbook", Type::Text),
        ("connection", Type::Choice(&["ssh", "winrm", "psrp"])),
        ("forks", Type::Count),
        ("vars", Type::Table),
        ("groups", Type::Words),
        ("args", Type::Words),
    ]],
};

/// The connection plugin.
fn connection<'a>(stack: &'a Stack, groups: &[Group]) -> &'a str {
    let has_winrm = groups.iter().any(|group| group.server.is_winrm());
    stack.text("connection").unwrap_or(if has_winrm { "winrm" } else { "ssh" })
}
