//! Names each destination. A name keys its host's draws, so it must be the same in every run.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use flakeline_faults::destination::{LOCALHOST, Owner};
use flakeline_faults::rule::{Hosts, Rule};

/// From here on, Linux and Docker choose ports for those who ask for any.
const FIRST_EPHEMERAL: u16 = 32_768;

pub(super) struct Naming {
    /// A port that a rule names is meant to stay the same, however high it is.
    fixed: BTreeSet<u16>,
    /// The outside servers on ephemeral ports, by machine and port, in the order that they were first reached.
    numbers: HashMap<String, usize>,
}

/// The machine in the name of a destination that is known only by its address.
pub(super) fn machine(address: IpAddr) -> String {
    match address {
        IpAddr::V4(v4) if v4 != Ipv4Addr::LOCALHOST => v4.to_string(),
        IpAddr::V6(v6) if !v6.is_loopback() => format!("[{v6}]"),
        _ => LOCALHOST.to_owned(),
    }
}

pub(super) fn port_in(name: &str) -> Option<u16> {
    name.rsplit_once(':')?.1.parse().ok()
}

impl Naming {
    pub fn new(rules: &[Rule]) -> Self {
        let ports = rules.iter().flat_map(|rule| {
            let globs = if let Hosts::Globs(globs) = &rule.trigger.hosts { &globs[..] } else { &[] };
            globs.iter().filter_map(|glob| port_in(glob)).chain(rule.trigger.port)
        });
        Self { fixed: ports.collect(), numbers: HashMap::new() }
    }

    pub fn host(&mut self, machine: &str, target: SocketAddr, owner: Owner) -> String {
        let (port, place) = (target.port(), format!("{machine}:{}", target.port()));
        match owner {
            _ if port < FIRST_EPHEMERAL || self.fixed.contains(&port) => place,
            // A suite may start a server for each test, and what one test meets must not depend on how many came before.
            Owner::Command => format!("{LOCALHOST}:own"),
            Owner::Outside if target.ip().is_loopback() => {
                let next = self.numbers.len() + 1;
                format!("{machine}:ephemeral-{}", self.numbers.entry(place).or_insert(next))
            }
            Owner::Outside => place,
        }
    }
}

/// The names of each address in a file like `/etc/hosts`.
pub(super) fn listed_in(hosts: &str) -> HashMap<IpAddr, Vec<String>> {
    let mut names = HashMap::<_, Vec<_>>::new();
    for line in hosts.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        if let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) {
            let known = words.map(|name| name.trim_end_matches('.').to_lowercase());
            names.entry(address.to_canonical()).or_default().extend(known);
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_holds_a_port_that_the_kernel_chose() {
        let mut naming = Naming { fixed: [50_051].into(), numbers: HashMap::new() };
        for (target, owner, name) in [
            ("127.0.0.1:6379", Owner::Outside, "localhost:6379"),
            ("[::1]:8080", Owner::Command, "localhost:8080"),
            ("127.0.0.2:80", Owner::Outside, "127.0.0.2:80"),
            ("127.0.0.1:41000", Owner::Command, "localhost:own"),
            ("127.0.0.9:42000", Owner::Command, "localhost:own"),
            ("127.0.0.1:45000", Owner::Outside, "localhost:ephemeral-1"),
            ("127.0.0.1:44000", Owner::Outside, "localhost:ephemeral-2"),
            ("[::1]:45000", Owner::Outside, "localhost:ephemeral-1"),
            ("127.0.0.1:50051", Owner::Command, "localhost:50051"),
            ("[fd00::5]:45000", Owner::Outside, "[fd00::5]:45000"),
        ] {
            let target: SocketAddr = target.parse().unwrap();
            assert_eq!(naming.host(&machine(target.ip()), target, owner), name);
        }
    }

    #[test]
    fn a_hosts_file_gives_each_address_its_names() {
        let names =
            listed_in("# 10.0.0.9 old\n10.0.0.5\tDB.corp.test db # main\r\n\nnonsense\n10.0.0.5 pg\n");
        assert_eq!(names.len(), 1);
        assert_eq!(names[&IpAddr::from([10, 0, 0, 5])], ["db.corp.test", "db", "pg"]);
    }
}
