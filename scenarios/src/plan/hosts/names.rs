//! The names of a group's hosts, and the addresses that the user gives them.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use flakeline_faults::address::{MAX_HOSTS, why_unfit};
use flakeline_faults::wildcard;
use serde_json::Value as Json;

use crate::keys::form::{self, Form};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read::{self, Table};
use crate::template;

const USUAL: &str = "host-{n}.fleet.test";

/// One host of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostName {
    /// A DNS name, a wildcard or an address. A host with an `address` may have an alias that DNS could not carry.
    pub name: String,
    /// Unset if any address will do.
    pub address: Option<IpAddr>,
}

/// A group's hosts. It dereferences to their names, which are in lower case.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// Unset if the names are listed.
    pattern: Option<String>,
    names: Arc<[String]>,
    /// The key `address`: nothing, one template, or an entry for each host, which is empty if any address will do.
    address: Arc<[String]>,
}

impl Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.names
    }
}

impl Names {
    /// `{n}` in `pattern` counts from 1.
    pub fn new(pattern: &str, count: u64) -> Self {
        let names = (1..=count).map(|n| plain(&fill(pattern, n))).collect();
        Self { pattern: Some(pattern.to_owned()), names, address: Arc::default() }
    }

    /// Written as `names`, with a list in `address` if any host needs one. [`Plan::check`](crate::plan::Plan::check)
    /// says whether they are valid.
    pub fn listed(hosts: Vec<HostName>) -> Self {
        let stated = |host: &HostName| host.address.filter(|&address| literal(&host.name) != Some(address));
        let address = match hosts.iter().any(|host| stated(host).is_some()) {
            true => {
                hosts.iter().map(|host| stated(host).map(|it| it.to_string()).unwrap_or_default()).collect()
            }
            false => Arc::default(),
        };
        Self { pattern: None, names: hosts.iter().map(|host| plain(&host.name)).collect(), address }
    }

    pub fn hosts(&self) -> impl Iterator<Item = HostName> {
        self.iter().enumerate().map(|(nth, name)| HostName { name: name.clone(), address: self.address(nth) })
    }

    /// The fixed address of a host, counted from 0.
    pub fn address(&self, nth: usize) -> Option<IpAddr> {
        self.stated_address(nth).map_or_else(|| literal(&self[nth]), |text| literal(&text))
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        (0..self.len()).filter_map(|nth| self.address(nth))
    }

    pub fn has_wildcard(&self) -> bool {
        self.iter().any(|name| wildcard::suffix(name).is_some())
    }

    /// One of the hosts alone, at the address that it has here. A list stays a list, as an inventory needs.
    pub fn only(&self, name: &str) -> Self {
        let address = self.iter().position(|other| other == name).and_then(|nth| self.stated_address(nth));
        let pattern = self.pattern.as_ref().map(|_| name.to_owned());
        Self { pattern, address: address.into_iter().collect(), ..Self::new(name, 1) }
    }

    fn stated_address(&self, nth: usize) -> Option<String> {
        let text = if let [template] = &self.address[..] { template } else { self.address.get(nth)? };
        (!text.is_empty()).then(|| fill(text, nth as u64 + 1))
    }

    pub(super) fn keys(&mut self, keys: &mut Keys<'_>) {
        self.keys_with_usual(USUAL, keys);
    }

    /// `usual` is the default of `name`.
    pub(super) fn keys_with_usual(&mut self, usual: &str, keys: &mut Keys<'_>) {
        let (mut pattern, mut count, mut list) = match &self.pattern {
            Some(pattern) => (pattern.clone(), self.len() as u64, None),
            None => (usual.to_owned(), 1, Some(self.to_vec())),
        };
        let mut address = self.address.to_vec();
        let about = "The hosts' name, with {n} counting from 1, or a wildcard such as *.api.test.";
        keys.key("name", about, form::text(), Slot::Or(&mut pattern, usual.to_owned()));
        let about = "How many hosts the group has.";
        keys.key("count", about, form::count(1..=MAX_HOSTS as u64), Slot::Or(&mut count, 1));
        let about = "The hosts' names or addresses, in place of `name` and `count`.";
        keys.key("names", about, form::list(form::text()), Slot::Optional(&mut list));
        let about = "The hosts' address, with {n} counting from 1, or a list with one for each host.";
        keys.key("address", about, address_form(), Slot::Or(&mut address, Vec::new()));
        keys.on_read(|table| {
            table.one_of(&["name", "names"])?;
            table.one_of(&["count", "names"])?;
            let pattern = pattern.to_lowercase();
            if count > 1 && !pattern.contains("{n}") {
                let problem = table.origin_of("name").problem(format!("{count} hosts cannot share one name"));
                return Err(problem.help("put {n} in it: \"web-{n}.fleet.test\""));
            }
            let names = match list {
                Some(list) => {
                    Self { names: list.iter().map(|name| plain(name)).collect(), ..Self::default() }
                }
                None => Self::new(&pattern, count),
            };
            *self = Self { address: address.into(), ..names };
            self.check(table)
        });
    }

    fn check(&self, table: &Table<'_>) -> Result<()> {
        if self.is_empty() {
            let problem = table.origin_of("names").problem("`names` is empty");
            return Err(problem.help("list the hosts: names = [\"db.corp.test\", \"10.20.0.5\"]"));
        }
        if self.address.len() > 1 && self.address.len() != self.len() {
            let (given, needed) = (self.address.len(), self.len());
            let problem = format!("`address` lists {given} addresses, and the group needs {needed}");
            let help = "give one for each host, with \"\" where any will do, or a template: \"10.30.0.{n}\"";
            return Err(table.origin_of("address").problem(problem).help(help));
        }
        let key = if self.pattern.is_some() { "name" } else { "names" };
        // The last name of a pattern is its longest.
        for (nth, name) in self.iter().enumerate().rev() {
            let origin = |key| {
                let item = table.node(key).and_then(|node| read::items(node).get(nth));
                item.map_or(table.origin_of(key), |item| &item.origin)
            };
            match self.stated_address(nth) {
                Some(address) => {
                    check_alias(name, origin(key))?;
                    check_pair(name, &address, origin("address"))?;
                }
                None => literal(name).map_or_else(
                    || check_name(name, origin(key)),
                    |address| check_address(address, origin(key)),
                )?,
            }
        }
        Ok(())
    }
}

fn address_form() -> Form<'static, Vec<String>> {
    let list = form::list(form::text());
    let write = |texts: &Vec<String>| match &texts[..] {
        [template] => Json::from(template.as_str()),
        list => Json::from(list),
    };
    Form::new(list.shape(), move |node| list.read(node), write)
}

fn fill(pattern: &str, n: u64) -> String {
    template::fill(pattern, |name| (name == "n").then(|| n.to_string()))
}

/// The address that `text` spells, if it is one.
pub(crate) fn literal(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// The one spelling of a name or an address.
pub(crate) fn plain(name: &str) -> String {
    literal(name).map_or_else(|| name.trim_end_matches('.').to_lowercase(), |address| address.to_string())
}

/// Whether a client can look it up.
pub(crate) fn is_dns_name(name: &str) -> bool {
    check_name(name, &Origin::Nowhere).is_ok()
}

fn check_name(name: &str, origin: &Origin) -> Result<()> {
    let domain = wildcard::suffix(name).map_or(name, |suffix| &suffix[1..]);
    let last = domain.rsplit('.').next().unwrap_or_default();
    if name.len() > 253
        || !domain.split('.').all(wildcard::is_label)
        || last.bytes().all(|c| c.is_ascii_digit())
    {
        let help = match name {
            _ if name.contains('*') => "a wildcard is `*.` and a domain: \"*.api.test\"",
            _ if name.contains(':') => "give the name or address alone, and the port in `port`",
            _ => "use letters, digits, `-` and dots: \"web-{n}.fleet.test\"",
        };
        return Err(origin.problem(format!("`{name}` is not a host name")).help(help));
    }
    if ["localhost", "onion", "invalid"].contains(&last) {
        return Err(origin
            .problem(format!("clients do not ask DNS about `{last}` names"))
            .help("end the name in `.test`"));
    }
    Ok(())
}

/// For the name of a host that its address can reach.
fn check_alias(name: &str, origin: &Origin) -> Result<()> {
    let is_plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.:@+".contains(&c));
    match is_plain && (1..=253).contains(&name.len()) && !name.starts_with('-') {
        true => Ok(()),
        false => check_name(name, origin),
    }
}

fn check_pair(name: &str, text: &str, origin: &Origin) -> Result<()> {
    let address = literal(text).ok_or_else(|| {
        let help = "write it like \"10.30.0.{n}\" or \"fd00::{n}\", or list one for each host";
        origin.problem(format!("`{text}`, the `address` of `{name}`, is not an IP address")).help(help)
    })?;
    let problem = match literal(name) {
        Some(own) if own != address => format!("`{name}` is an address, so it cannot be at {address}"),
        _ if wildcard::suffix(name).is_some() => {
            format!("the hosts under `{name}` cannot share one `address`")
        }
        _ => return check_address(address, origin),
    };
    Err(origin.problem(problem).help("remove `address`, or list one for each host, with \"\" for this one"))
}

fn check_address(address: IpAddr, origin: &Origin) -> Result<()> {
    why_unfit(address).map_or(Ok(()), |why| {
        let problem = origin.problem(format!("a host cannot be at {address}: {why}"));
        Err(problem.help("choose another address, such as 10.30.0.1"))
    })
}
