//! The libraries and tools that run commands over SSH or WinRM.

use super::{Info, KEEPALIVE, Launch, Need, Options, PYTHON, Stack, Target, Type, adapter, words};
use crate::plan::hosts::{Auth, Group, SSH, WINRM};

const COMMAND: Options = &[("command", Type::Text), ("timeout", Type::Duration), ("retries", Type::Count)];
pub(super) const SSH_CLIENT: Need = Need::Program("ssh", "sudo apt-get install openssh-client");

pub(super) const OPENSSH: Info = Info {
    name: "openssh",
    launch: Launch::Program { program: "ssh", version_flag: "-V", arguments: ssh_arguments },
    speaks: &[&SSH],
    server: None,
    needs: |_, _| vec![SSH_CLIENT],
    options: &[&[
        ("program", Type::Text),
        ("command", Type::Text),
        ("control_persist", Type::Duration),
        ("args", Type::Words),
    ]],
};

fn ssh_arguments(stack: &Stack, target: &Target<'_>) -> Vec<String> {
    let mut line = words(["-F", "{ssh_config}", "-p", "{port}"]);
    // The first value of an option wins, so the user's come before ours.
    line.extend(stack.words("args").map(str::to_owned));
    line.extend(words(["-o", "BatchMode=yes"]));
    line.extend_from_slice(target.ssh_login);
    if let Some(persist) = stack.duration("control_persist") {
        let persist = format!("ControlPersist={}", persist.as_secs().max(1));
        line.extend(words(["-o", "ControlMaster=auto", "-o", "ControlPath=\"{dir}/%C\"", "-o", &persist]));
    }
    line.extend(words(["{host}", stack.text("command").unwrap_or("hostname")]));
    line
}

pub(super) const PARAMIKO: Info = Info {
    name: "paramiko",
    launch: Launch::PythonWorker(adapter!("with_paramiko.py")),
    speaks: &[&SSH],
    server: None,
    needs: |_, _| vec![Need::Module("paramiko", "paramiko")],
    options: &[PYTHON, COMMAND, KEEPALIVE, &[("pool", Type::Flag)]],
};

/// As far as the scenario says.
pub(super) fn uses_kerberos(stack: &Stack, groups: &[Group]) -> bool {
    let usual = groups.iter().find_map(|group| group.server.winrm()).map(|winrm| winrm.usual_auth().word());
    stack.text("auth").or(usual) == Some(Auth::Kerberos.word())
}

pub(super) fn pywinrm_needs(uses_kerberos: bool) -> Vec<Need> {
    let kerberos = [
        Need::Module("kerberos", "pywinrm[kerberos]"),
        Need::Program("kinit", "sudo apt-get install krb5-user"),
    ];
    [Need::Module("winrm", "pywinrm")]
        .into_iter()
        .chain(kerberos.into_iter().filter(|_| uses_kerberos))
        .collect()
}

pub(super) fn pypsrp_needs(uses_kerberos: bool) -> Vec<Need> {
    let kerberos = ["gssapi", "krb5"].map(|module| Need::Module(module, "pypsrp[kerberos]"));
    [Need::Module("pypsrp", "pypsrp")]
        .into_iter()
        .chain(kerberos.into_iter().filter(|_| uses_kerberos))
        .collect()
}

pub(super) const PYWINRM: Info = Info {
    name: "pywinrm",
    launch: Launch::PythonWorker(adapter!("with_pywinrm.py")),
    speaks: &[&WINRM],
    server: None,
    needs: |stack, groups| pywinrm_needs(uses_kerberos(stack, groups)),
    options: &[PYTHON, COMMAND, &[("auth", Type::Choice(&["basic", "ntlm", "kerberos"]))]],
};

pub(super) const PYPSRP: Info = Info {
    name: "pypsrp",
    launch: Launch::PythonWorker(adapter!("with_pypsrp.py")),
    speaks: &[&WINRM],
    server: None,
    needs: |stack, groups| pypsrp_needs(uses_kerberos(stack, groups)),
    options: &[
        PYTHON,
        COMMAND,
        &[("auth", Type::Choice(&["basic", "ntlm", "kerberos", "negotiate"]))],
        &[("reconnection_retries", Type::Count), ("reconnection_backoff", Type::Duration)],
    ],
};

pub(super) const SALT_SSH: Info = Info {
    name: "salt-ssh",
    launch: Launch::PythonBatch(adapter!("with_salt_ssh.py")),
    speaks: &[&SSH],
    server: None,
    needs: |_, _| vec![Need::Program("salt-ssh", "pip install salt"), SSH_CLIENT],
    options: &[
        PYTHON,
        &[
            ("commands", Type::Words),
            ("retries", Type::Count),
            ("backoff", Type::Duration),
            ("wait_for", Type::Text),
        ],
    ],
};
