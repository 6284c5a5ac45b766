//! The files that tell a client about the fleet: an inventory, and SSH keys and configuration. They all live in
//! the scratch folder, so the user's own `~/.ssh` is never written.

use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::hosts::{Server, Winrm};
use serde_json::{Map, json};

use crate::fleet::ssh::Keys;
use crate::fleet::{Fleet, Hosts};
use crate::job::Target;
use crate::network::sandbox::{self, SSH_CONFIG};
use crate::os::scratch::Scratch;
use crate::os::shell::quoted;

const KEY: &str = "ssh/key";
const KNOWN_HOSTS: &str = "ssh/known_hosts";

/// Each file with the name of its placeholder.
pub(super) fn write(plan: &Plan, fleet: &Fleet, scratch: &Scratch) -> Result<Vec<(&'static str, PathBuf)>> {
    let ssh = fleet.ssh_keys.as_ref().map(|keys| write_ssh(plan, &fleet.hosts, keys, scratch));
    let mut files = ssh.transpose()?.unwrap_or_default();
    let is_wanted = |command: &flakeline_scenarios::plan::Command| command.mentions("inventory");
    if plan.client.is_batch() || plan.commands().any(is_wanted) {
        files.extend(write_inventory(plan, &fleet.hosts, scratch)?);
        if fleet.ssh_keys.is_some() {
            write_ssh_wrappers(scratch)?;
        }
    }
    Ok(files)
}

/// For any client of hosts that stand for the user's real ones, because any may start Ansible.
pub(super) fn variables(plan: &Plan, scratch: &Scratch) -> Vec<(String, String)> {
    let variables = [
        // A master connection to a real host may be listening at the usual path.
        ("ANSIBLE_SSH_CONTROL_PATH_DIR", scratch.path("client/cp").to_string_lossy().into_owned()),
        ("ANSIBLE_SSH_CONTROL_PATH", String::new()),
        // The next real run must not find simulated facts in its cache.
        ("ANSIBLE_CACHE_PLUGIN", "memory".to_owned()),
    ];
    let wanted = variables.into_iter().filter(|_| plan.inventories().next().is_some());
    wanted.map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Who to log in as, and with what password.
pub(super) fn login(server: &Server) -> (String, &str) {
    let (user, password) = server.login();
    (user.map_or_else(sandbox::user_name, str::to_owned), password)
}

/// A path as OpenSSH's configuration takes it. Both programs expand % in most paths.
fn ssh_path(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('%', "%%"))
}

/// Arguments that let `ssh` log in whatever configuration the user gives it. They go after the user's own. Identities
/// add up, and the host's key is found beside any `UserKnownHostsFile`.
pub(super) fn ssh_login(scratch: &Scratch) -> Vec<String> {
    let path = |name: &str| ssh_path(&scratch.path(name));
    let options = [
        format!("IdentityFile={}", path(KEY)),
        format!("UserKnownHostsFile={}", path(KNOWN_HOSTS)),
        format!("GlobalKnownHostsFile={}", path(KNOWN_HOSTS)),
        "IdentitiesOnly=yes".to_owned(),
        "UpdateHostKeys=no".to_owned(),
    ];
    options.into_iter().flat_map(|option| ["-o".to_owned(), option]).collect()
}

fn write_ssh(
    plan: &Plan,
    hosts: &Hosts,
    keys: &Keys,
    scratch: &Scratch,
) -> Result<Vec<(&'static str, PathBuf)>> {
    let [host_key, user_key] = keys.texts()?;
    let services = hosts.all().flat_map(|host| hosts.services(host).map(move |address| (host, address)));
    let known = services.map(|(host, address)| {
        let at_port = |name: &str| {
            if address.port() == 22 { name.to_owned() } else { format!("[{name}]:{}", address.port()) }
        };
        format!("{},{} {}\n", at_port(hosts.name(host)), at_port(&address.ip().to_string()), host_key.public)
    });
    let known_hosts = scratch.write(KNOWN_HOSTS, &known.collect::<String>())?;
    let key = scratch.write(KEY, &user_key.private)?;
    let authorized = scratch.write("ssh/key.pub", &user_key.public)?;
    let host_key = scratch.write("ssh/host_key", &host_key.private)?;
    let user = plan.groups.iter().find_map(|group| match &group.server {
        Server::Ssh(ssh) => Some(format!("User \"{}\"\n", ssh.user.as_ref()?.replace(['"', '\n'], ""))),
        _ => None,
    });
    let client = format!(
        "IdentityFile {}\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {}\nUpdateHostKeys no\nCheckHostIP no\n{}",
        ssh_path(&key),
        ssh_path(&known_hosts),
        user.unwrap_or_default()
    );
    let server = format!(
        "ListenAddress 127.0.0.1\nHostKey \"{}\"\nAuthorizedKeysFile {}\nPidFile none\nStrictModes no\nUsePAM no\n\
         PasswordAuthentication no\nPermitUserRC no\nMaxStartups 10000\nSubsystem sftp internal-sftp\n",
        host_key.display(),
        ssh_path(&authorized)
    );
    let configs = [
        ("ssh_config", scratch.write(SSH_CONFIG, &client)?),
        ("sshd_config", scratch.write("ssh/sshd_config", &server)?),
    ];
    Ok([[("key", key), ("known_hosts", known_hosts)], configs].concat())
}

/// The fleet in Ansible's INI form, one host a line with its name first. A host's variables outrank nearly all of the
/// user's, so there are only those without which it cannot be reached. `names_winrm` adds the connection to them.
pub(super) fn lines(plan: &Plan, hosts: &Hosts, names_winrm: bool) -> String {
    let logins: Vec<_> = plan.groups.iter().map(|group| login(&group.server)).collect();
    let line = |&Target { host, .. }: &Target| {
        let (name, dialled, port, (user, password)) = (
            hosts.name(host),
            hosts.dial_name(host),
            hosts.address(host).port(),
            &logins[hosts.group_number(host)],
        );
        let winrm = match hosts.group(host).server.winrm() {
            Some(winrm) => format!(
                " ansible_password={}{} {}",
                quoted(password),
                if names_winrm { " ansible_connection=winrm" } else { "" },
                winrm_login(winrm)
            ),
            None => String::new(),
        };
        format!("{name} ansible_host={dialled} ansible_port={port} ansible_user={}{winrm}\n", quoted(user))
    };
    hosts.targets.iter().map(line).collect()
}

/// The psrp plugin refuses Basic over HTTP unless it is told not to encrypt. That is a template, so that it follows a
/// play which chooses another method.
fn winrm_login(winrm: &Winrm) -> String {
    let (scheme, auth) = (if winrm.is_tls { "https" } else { "http" }, winrm.usual_auth().word());
    format!(
        "ansible_winrm_scheme={scheme} ansible_winrm_transport={auth} ansible_psrp_protocol={scheme} \
         ansible_psrp_auth={auth} ansible_psrp_message_encryption=\"{{{{ 'never' if ansible_psrp_auth == 'basic' else 'auto' }}}}\""
    )
}

/// For Ansible, and as JSON.
fn write_inventory(plan: &Plan, hosts: &Hosts, scratch: &Scratch) -> Result<[(&'static str, PathBuf); 2]> {
    let users: Vec<_> = plan.groups.iter().map(|group| login(&group.server).0).collect();
    let describe = |&Target { host, .. }: &Target| {
        let user = &users[hosts.group_number(host)];
        (
            hosts.name(host).to_owned(),
            json!({"host": hosts.dial_name(host), "port": hosts.address(host).port(), "user": user}),
        )
    };
    let described: Map<_, _> = hosts.targets.iter().map(describe).collect();

    Ok([
        ("inventory", scratch.write("inventory", &lines(plan, hosts, true))?),
        ("hosts", scratch.write("hosts.json", &json!(described).to_string())?),
    ])
}

/// Gives the run's configuration to an Ansible that reads `{inventory}`, and leaves all of ssh's arguments to the
/// user. Variables beside the inventory yield to those of a playbook.
fn write_ssh_wrappers(scratch: &Scratch) -> Result<()> {
    let config = quoted(&scratch.path(SSH_CONFIG).to_string_lossy());
    let mut variables = Map::new();
    for program in ["ssh", "scp", "sftp"] {
        let setting = format!("ANSIBLE_{}_EXECUTABLE", program.to_uppercase());
        let script = format!("#!/bin/sh\nexec \"${{{setting}:-{program}}}\" -F {config} \"$@\"\n");
        let wrapper = scratch.write(&format!("ssh/bin/{program}"), &script)?;
        variables.insert(setting.to_lowercase(), wrapper.to_string_lossy().into());
    }
    scratch.write("group_vars/all.json", &json!(variables).to_string()).map(drop)
}
