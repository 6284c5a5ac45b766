//! The `ansible` stack.

use super::remote::{SSH_CLIENT, pypsrp_needs, pywinrm_needs, uses_kerberos};
use super::{Info, Launch, Need, ONLY, Stack, Type, adapter};
use crate::plan::hosts::{Group, SSH, WINRM};

pub(super) const ANSIBLE: Info = Info {
    name: "ansible",
    launch: Launch::Ansible(adapter!("flakeline_callback.py")),
    speaks: &[&SSH, &WINRM],
    server: None,
    needs: |stack, groups| {
        let transport = match connection(stack, groups) {
            Some("winrm") => pywinrm_needs(uses_kerberos(stack, groups)),
            Some("psrp") => pypsrp_needs(uses_kerberos(stack, groups)),
            other => Vec::from_iter(other.map(|_| SSH_CLIENT)),
        };
        [Need::Program("ansible-playbook", "pip install ansible")].into_iter().chain(transport).collect()
    },
    options: &[&[
        ("playbook", Type::Text),
        ("connection", Type::Choice(&["ssh", "winrm", "psrp"])),
        ONLY,
        ("forks", Type::Count),
        ("vars", Type::Table),
        ("groups", Type::Words),
        ("args", Type::Words),
        ("command", Type::Words),
        ("show_output", Type::Flag),
    ]],
};

/// The connection plugin. Unset if an inventory chooses between `winrm` and `psrp`.
fn connection<'a>(stack: &'a Stack, groups: &[Group]) -> Option<&'a str> {
    let windows = groups.iter().find(|group| group.server.is_winrm());
    let usual = windows.map_or(Some("ssh"), |group| group.inventory.is_none().then_some("winrm"));
    stack.text("connection").or(usual)
}
