//! The files that tell a client about the fleet: an inventory, and SSH keys and configuration. They all live in
//! the scratch folder, so the user's own `~/.ssh` is never written.

use std::path::PathBuf;

use anyhow::Result;
use flakeline_scenarios::plan::hosts::Server;
use serde_json::{Map, json};

use super::Surroundings;
use crate::controller::out::quoted;
use crate::fleet::ssh::Service;
use crate::sandbox::{self, SSH_CONFIG};

/// Each file with the name of its placeholder.
pub(super) fn write(surroundings: &Surroundings) -> Result<Vec<(&'static str, PathBuf)>> {
    let mut files = surroundings
        .fleet
        .ssh
        .as_ref()
        .map(|service| write_ssh(surroundings, service))
        .transpose()?
        .unwrap_or_default();
    let is_wanted = |command: &flakeline_scenarios::plan::Command| command.mentions("inventory");
    if surroundings.setting.plan.client.is_batch() || surroundings.setting.plan.commands().any(is_wanted) {
        files.extend(write_inventory(surroundings)?);
    }
    Ok(files)
}

/// Who to log in as, and with what password.
pub(super) fn login(server: &Server) -> (String, &str) {
    match server {
        Server::Winrm(winrm) => (winrm.user.clone(), &winrm.password),
        Server::Ssh(ssh) => (ssh.user.clone().unwrap_or_else(sandbox::user_name), &ssh.password),
        _ => (sandbox::user_name(), ""),
    }
}

fn write_ssh(surroundings: &Surroundings, service: &Service) -> Result<Vec<(&'static str, PathBuf)>> {
    let fleet = &surroundings.fleet;
    let [host_key, user_key] = service.keys()?;
    let known = (0..fleet.engine.hosts().len()).map(|host| {
        let at_port = |name: &str| {
            if fleet.port(host) == 22 { name.to_owned() } else { format!("[{name}]:{}", fleet.port(host)) }
        };
        format!(
            "{},{} {}\n",
            at_port(fleet.name(host)),
            at_port(&fleet.address(host).to_string()),
            host_key.public
        )
    });
    let known_hosts = surroundings.write("ssh/known_hosts", &known.collect::<String>())?;
    let key = surroundings.write("ssh/key", &user_key.private)?;
    let authorized = surroundings.write("ssh/key.pub", &user_key.public)?;
    let host_key = surroundings.write("ssh/host_key", &host_key.private)?;
    // Both programs expand % in most paths.
    let path = |path: &PathBuf| format!("\"{}\"", path.to_string_lossy().replace('%', "%%"));
    let user = surroundings.setting.plan.groups.iter().find_map(|group| match &group.server {
        Server::Ssh(ssh) => Some(format!("User \"{}\"\n", ssh.user.as_ref()?.replace(['"', '\n'], ""))),
        _ => None,
    });
    let client = format!(
        "IdentityFile {}\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {}\nUpdateHostKeys no\nCheckHostIP no\n{}",
        path(&key),
        path(&known_hosts),
        user.unwrap_or_default()
    );
    let server = format!(
        "ListenAddress 127.0.0.1\nHostKey \"{}\"\nAuthorizedKeysFile {}\nPidFile none\nStrictModes no\nUsePAM no\n\
         PasswordAuthentication no\nPermitUserRC no\nMaxStartups 10000\nSubsystem sftp internal-sftp\n",
        host_key.display(),
        path(&authorized)
    );
    let configs = [
        ("ssh_config", surroundings.write(SSH_CONFIG, &client)?),
        ("sshd_config", surroundings.write("ssh/sshd_config", &server)?),
    ];
    Ok([[("key", key), ("known_hosts", known_hosts)], configs].concat())
}

/// In Ansible's INI form, one host a line with its name first, and as JSON.
fn write_inventory(surroundings: &Surroundings) -> Result<[(&'static str, PathBuf); 2]> {
    let fleet = &surroundings.fleet;
    let (mut lines, mut hosts) = (String::new(), Map::new());
    let logins: Vec<_> = surroundings.setting.plan.groups.iter().map(|group| login(&group.server)).collect();
    for &(_, host) in &surroundings.targets {
        let (name, dialled, port, (user, password)) =
            (fleet.name(host), fleet.dial_name(host), fleet.port(host), &logins[fleet.group(host)]);
        let connection = match fleet.server(host) {
            Server::Winrm(_) => format!(
                " ansible_password={} ansible_connection=winrm ansible_winrm_scheme=http ansible_winrm_transport=basic \
                 ansible_psrp_protocol=http ansible_psrp_auth=basic ansible_psrp_message_encryption=never",
                quoted(password)
            ),
            _ if fleet.ssh.is_some() => {
                let config = quoted(&surroundings.setting.scratch.join(SSH_CONFIG).to_string_lossy());
                format!(" ansible_ssh_common_args={}", quoted(&format!("-F {config}")))
            }
            _ => String::new(),
        };
        lines += &format!(
            "{name} ansible_host={dialled} ansible_port={port} ansible_user={}{connection}\n",
            quoted(user)
        );
        hosts.insert(name.to_owned(), json!({"host": dialled, "port": port, "user": user}));
    }
    Ok([
        ("inventory", surroundings.write("inventory", &lines)?),
        ("hosts", surroundings.write("hosts.json", &json!(hosts).to_string())?),
    ])
}
