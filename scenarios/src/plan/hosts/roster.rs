//! The hosts that the groups add up to. A name in several groups is one host with a service for each.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use flakeline_faults::address::Family;
use flakeline_faults::engine::{HostSpec, Role};
use flakeline_faults::wildcard;
use smallvec::SmallVec;

use super::{Group, USUAL_TTL, names};
use crate::plan::Command;
use crate::syntax::diagnostic::Result;

/// One host of the fleet.
pub struct Member<'a> {
    pub name: &'a str,
    /// Never empty. Its operations, if it gets any, go to the first.
    pub services: SmallVec<[Service<'a>; 1]>,
}

/// A host's place in one group.
#[derive(Clone, Copy)]
pub struct Service<'a> {
    pub group: &'a Group,
    /// The group's, among the groups.
    pub position: usize,
    /// The host's, in the group.
    pub nth: usize,
}

impl Service<'_> {
    fn address(&self) -> Option<IpAddr> {
        self.group.agent_address(self.nth).or_else(|| self.group.names.address(self.nth))
    }

    fn families(&self) -> Option<&[Family]> {
        Some(&self.group.addresses[..]).filter(|families| *families != [Family::Ipv4])
    }

    fn ttl(&self) -> Option<std::time::Duration> {
        Some(self.group.ttl).filter(|&ttl| ttl != USUAL_TTL)
    }
}

/// In the order that numbers them.
pub(crate) fn members(groups: &[Group]) -> Vec<Member<'_>> {
    // `check` has seen to it that no group has a name twice.
    gather(groups, groups.len() > 1)
}

fn gather(groups: &[Group], may_repeat_names: bool) -> Vec<Member<'_>> {
    let most = groups.iter().map(|group| group.names.len()).sum();
    let (mut members, mut numbers) =
        (Vec::with_capacity(most), may_repeat_names.then(|| HashMap::with_capacity(most)));
    for (position, group) in groups.iter().enumerate() {
        for (nth, name) in group.names.iter().enumerate() {
            let number = numbers
                .as_mut()
                .map_or(members.len(), |numbers| *numbers.entry(name).or_insert(members.len()));
            if number == members.len() {
                members.push(Member { name, services: SmallVec::new() });
            }
            members[number].services.push(Service { group, position, nth });
        }
    }
    members.iter_mut().for_each(|member| member.services.sort_by_key(|service| !service.group.is_target));
    members
}

/// The names and addresses that a client's command spells out, if it takes no notice of its operation's own host. A
/// word with no dot or colon is too likely to be something else.
pub(crate) fn spelt_out(command: &Command) -> HashSet<String> {
    let minds_its_host = ["host", "address", "port"].iter().any(|name| {
        let variable = format!("FLAKELINE_{}", name.to_uppercase());
        command.mentions(name) || command.words.iter().any(|word| word.contains(&variable))
    });
    let parts = |marks: &'static str| {
        let words = command.words.iter();
        words
            .flat_map(move |word| word.split(move |c: char| !c.is_ascii_alphanumeric() && !marks.contains(c)))
    };
    let parts = parts("-_.").chain(parts(":")).filter(|part| !minds_its_host && part.contains(['.', ':']));
    parts.map(names::plain).collect()
}

impl<'a> Member<'a> {
    /// Of its first service.
    pub fn group(&self) -> &'a Group {
        self.services[0].group
    }

    /// The one that the scenario fixes.
    pub fn address(&self) -> Option<IpAddr> {
        self.services.iter().find_map(Service::address)
    }

    /// What a client must be given to reach it: its name, unless that cannot be looked up.
    pub fn dial_name(&self) -> String {
        let address = self.address().filter(|_| !names::is_dns_name(self.name));
        let other = address.map(|address| address.to_string()).or_else(|| wildcard::example(self.name));
        other.unwrap_or_else(|| self.name.to_owned())
    }

    pub fn spec(&self) -> HostSpec {
        let (services, fixed) = (&self.services, self.address());
        let mut addresses =
            SmallVec::from_slice(services.iter().find_map(Service::families).unwrap_or(&[Family::Ipv4]));
        if let (Some(first), Some(fixed)) = (addresses.first_mut(), fixed) {
            *first = Family::of(fixed);
        }
        HostSpec {
            name: self.name.to_owned(),
            ports: services.iter().map(|service| service.group.port).collect(),
            addresses,
            fixed,
            ttl: services.iter().find_map(Service::ttl).unwrap_or(USUAL_TTL),
            rotates: services.iter().any(|service| service.group.rotates),
            is_backend: !self.group().is_target,
            is_shared: false,
            is_counted: false,
            wildcard: None,
            is_dialled: false,
            role: if self.group().is_agents() { Role::Agent } else { Role::Host },
        }
    }

    fn check_rotation(&self) -> Result<()> {
        let Some(service) = self.services.iter().find(|service| service.group.rotates) else { return Ok(()) };
        let addresses = self.spec().addresses;
        let has_two = |family| addresses.iter().filter(|&other| other == family).count() > 1;
        let (problem, help) = if self.address().is_some() {
            ("resolvers would sort a fixed address and the others, which undoes `rotate`", "remove `address`")
        } else if !addresses.iter().any(has_two) {
            ("`rotate` needs two addresses of one family", "add addresses = [\"ipv4\", \"ipv4\"]")
        } else {
            return Ok(());
        };
        Err(service.group.origin.problem(problem).help(help))
    }

    /// Fails if two of its groups state different values for a key that belongs to the host.
    fn check_agreed<'s, T: PartialEq>(
        &'s self,
        key: &str,
        stated: impl Fn(&'s Service<'a>) -> Option<T>,
    ) -> Result<()> {
        let mut values = self.services.iter().filter_map(|service| Some((stated(service)?, service.group)));
        let Some((first, _)) = values.next() else { return Ok(()) };
        values.find(|(value, _)| *value != first).map_or(Ok(()), |(_, group)| {
            let problem = format!("`{}` is one host, and its groups differ in `{key}`", self.name);
            Err(group.origin.problem(problem).help(format!("set `{key}` in only one of them")))
        })
    }
}

/// Each name and port, and each address and port, must lead to one service.
pub(super) fn check(groups: &[Group]) -> Result<()> {
    let mut owners = HashMap::new();
    for member in gather(groups, true) {
        member.check_agreed("address", Service::address)?;
        member.check_agreed("addresses", Service::families)?;
        member.check_agreed("ttl", Service::ttl)?;
        member.check_rotation()?;
        let (name, address) = (member.name, member.address());
        for (nth, &Service { group, .. }) in member.services.iter().enumerate() {
            let port = group.port;
            if member.services[..nth].iter().any(|earlier| earlier.group.port == port) {
                let problem = format!("two hosts are called `{name}`, and both have the port {port}");
                let help = "give each a name of its own, or another `port` for a second service of one host";
                return Err(group.origin.problem(problem).help(help));
            }
            let Some(place) = address.map(|address| SocketAddr::new(address, port)) else { continue };
            if let Some(other) = owners.insert(place, name) {
                let problem = group.origin.problem(format!("`{other}` and `{name}` are both at {place}"));
                return Err(problem.help("give one of them another `address` or `port`"));
            }
        }
    }
    Ok(())
}
