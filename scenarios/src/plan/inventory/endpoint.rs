//! Where Ansible connects for one host, by the rules of its plugins `ssh`, `paramiko_ssh`, `winrm` and `psrp`.

use std::net::IpAddr;

use flakeline_faults::address::why_unfit;
use serde_json::{Map, Value as Json};

use crate::plan::hosts::HostName;
use crate::plan::hosts::names::is_dns_name;
use crate::syntax::diagnostic::{Origin, Result};

/// All the variables that decide it. None is a secret.
pub const VARIABLES: [&str; 12] = [
    "ansible_connection",
    "ansible_host",
    "ansible_port",
    "ansible_ssh_host",
    "ansible_ssh_port",
    "ansible_paramiko_host",
    "ansible_paramiko_port",
    "ansible_winrm_host",
    "ansible_winrm_port",
    "ansible_psrp_host",
    "ansible_psrp_port",
    "ansible_psrp_protocol",
];

pub(super) struct Defaults {
    pub connection: String,
    /// It replaces any remote connection.
    pub forced: Option<String>,
    pub port: Option<u16>,
    pub ssh_port: Option<u16>,
}

pub(super) struct Endpoint {
    /// Its name in the inventory.
    pub alias: String,
    pub host: HostName,
    pub port: u16,
    pub is_winrm: bool,
}

pub(super) fn leave_out(host: &str) -> String {
    format!("leave it out with the limit \"all,!{host}\"")
}

/// The infixes of a plugin's own variables, the strongest first.
fn infixes(connection: &str) -> Option<&'static [&'static str]> {
    match connection {
        "ssh" | "smart" => Some(&["ssh_", ""]),
        "paramiko" | "paramiko_ssh" => Some(&["paramiko_", "ssh_", ""]),
        "winrm" => Some(&["winrm_", ""]),
        "psrp" => Some(&["psrp_", ""]),
        _ => None,
    }
}

impl Endpoint {
    /// Nothing for a host whose tasks Ansible runs itself.
    pub fn of(
        alias: &str,
        variables: &Map<String, Json>,
        defaults: &Defaults,
        origin: &Origin,
    ) -> Result<Option<Self>> {
        let problem = |what: String, remedy: &str| {
            origin
                .problem(format!("the host `{alias}` {what}"))
                .help(format!("{remedy}, or {}", leave_out(alias)))
        };
        // The name and the value of the first that is set.
        let first = |infixes: &[&str], suffix: &str| {
            let mut names = infixes.iter().map(|infix| format!("ansible_{infix}{suffix}"));
            match names.find_map(|name| Some((variables.get(&name)?, name))) {
                None => Ok(None),
                Some((Json::String(text), name)) => Ok(Some((name, text.trim().to_owned()))),
                Some((Json::Number(number), name)) => Ok(Some((name, number.to_string()))),
                Some((_, name)) => Err(problem(
                    format!("has an `{name}` whose value is not known before the play starts"),
                    "give it a value that needs no facts",
                )),
            }
        };

        let written = first(&[""], "connection")?.map_or(defaults.connection.clone(), |(_, value)| value);
        let builtin = ["ansible.builtin.", "ansible.legacy."].iter().find_map(|it| written.strip_prefix(it));
        let connection = match builtin.unwrap_or(&written) {
            "local" => return Ok(None),
            remote if infixes(remote).is_some() => defaults.forced.as_deref().unwrap_or(remote),
            other => other,
        };
        let infixes = infixes(connection).ok_or_else(|| {
            problem(
                format!("has the connection `{written}`, which cannot be simulated"),
                "set its `ansible_connection` to ssh, winrm or psrp",
            )
        })?;

        let is_plain = |(_, protocol): (String, String)| protocol == "http";
        let usual_port = match connection {
            "psrp" if first(&["psrp_"], "protocol")?.is_some_and(is_plain) => 5985,
            "winrm" | "psrp" => 5986,
            _ => defaults.ssh_port.unwrap_or(22),
        };
        let port = match first(infixes, "port")? {
            None => defaults.port.unwrap_or(usual_port),
            Some((name, text)) => {
                text.parse::<u16>().ok().filter(|port| ![0, 53].contains(port)).ok_or_else(|| {
                    problem(
                        format!("has `{text}` as its `{name}`"),
                        "give it a port from 1 to 65535, other than 53",
                    )
                })?
            }
        };

        let dialled = first(infixes, "host")?.map_or(alias.to_owned(), |(_, value)| value);
        let host = locate(alias, &dialled).map_err(|why| {
            let what = format!("is at `{dialled}`, where no simulated host can be: {why}");
            problem(
                what,
                "give it another `ansible_host`, or `ansible_connection: local` if it is this machine",
            )
        })?;
        let is_winrm = ["winrm", "psrp"].contains(&connection);
        Ok(Some(Self { alias: alias.to_owned(), host, port, is_winrm }))
    }
}

/// A host that is dialled by name has that name. One that is dialled by address keeps the inventory's name if it can.
fn locate(alias: &str, dialled: &str) -> std::result::Result<HostName, String> {
    let plain = |name: &str| name.trim_end_matches('.').to_lowercase();
    let is_usable = |name: &str| is_dns_name(name) && !name.contains('*');
    match dialled.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(address) => match why_unfit(address) {
            Some(why) => Err(why.to_string()),
            None => {
                let name = Some(plain(alias)).filter(|name| is_usable(name));
                Ok(HostName { name: name.unwrap_or(address.to_string()), address: Some(address) })
            }
        },
        Err(_) if is_usable(&plain(dialled)) => Ok(HostName { name: plain(dialled), address: None }),
        Err(_) => Err("it is neither an address nor a name that clients ask DNS about".to_owned()),
    }
}
