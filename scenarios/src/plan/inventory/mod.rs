//! Replaces each group that has an `inventory` and no `names` by plain groups, one for each protocol and port.

mod endpoint;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use flakeline_reports::text::some_of;
use serde_json::{Map, Value as Json, json};

pub use self::endpoint::VARIABLES;
use self::endpoint::{Defaults, Endpoint};
use super::client::{self, Client};
use super::hosts::Inventory;
use crate::keys::form;
use crate::syntax::diagnostic::{Diagnostic, Origin, Result};
use crate::syntax::read::{self, Table};
use crate::syntax::tree::{Entry, Node, Value};

/// Asks Ansible for an inventory's hosts. This crate starts no process.
pub trait Lister: std::fmt::Debug + Send + Sync {
    fn list(&self, question: &Question<'_>) -> Result<Arc<Listing>>;
}

pub struct Question<'a> {
    pub inventory: &'a Inventory,
    /// The scenario's own key.
    pub directory: Option<&'a str>,
    /// Its environment and arguments can change what the inventory says.
    pub client: &'a Client,
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// Each host's [`VARIABLES`]. One that Ansible could not work out is null.
    pub hosts: BTreeMap<String, Map<String, Json>>,
    /// From Ansible's configuration or command line, for hosts whose variables say nothing.
    pub connection: Option<String>,
    pub ssh_port: Option<u16>,
}

/// `root` is a scenario to which a variant and the params have been applied. Gives warnings.
pub(crate) fn expand(
    root: &mut Node,
    directory: Option<&str>,
    lister: Option<&dyn Lister>,
) -> Result<Vec<Diagnostic>> {
    let is_unlisted = |group: &Node| group.get("inventory").is_some() && group.get("names").is_none();
    let Some(hosts) = root.get("hosts").filter(|hosts| read::items(hosts).iter().any(is_unlisted)) else {
        return Ok(Vec::new());
    };
    let client = root.get("client").map(|node| client::form().read(node)).transpose()?.unwrap_or_default();
    let (mut groups, mut warnings) = (Vec::new(), Vec::new());
    for group in read::items(hosts) {
        if !is_unlisted(group) {
            groups.push(group.clone());
            continue;
        }
        let table = Table::open(group, "[[hosts]]")?;
        let inventory = read_inventory(&table, &client)?;
        let unasked = || inventory.origin.problem("an inventory cannot be read here").help("list `names`");
        let question = Question { inventory: &inventory, directory, client: &client };
        let listing = lister.ok_or_else(unasked)?.list(&question)?;
        let defaults = defaults(&table, &listing, &client)?;
        let (mut remote, mut local) = (Vec::new(), Vec::new());
        for (name, variables) in &listing.hosts {
            match Endpoint::of(name, variables, &defaults, &inventory.origin)? {
                Some(endpoint) => remote.push(endpoint),
                None => local.push(format!("`{name}`")),
            }
        }
        if remote.is_empty() {
            return Err(no_hosts(&table, &inventory, local.is_empty()));
        }
        if !local.is_empty() {
            let problem =
                format!("Ansible runs the tasks for {} on this machine, for real", some_of(&local, 3));
            let help = "a host with the connection `local` is not simulated; a limit can leave it out";
            warnings.push(inventory.origin.problem(problem).help(help));
        }
        check_distinct(&remote, &inventory.origin)?;
        groups.extend(plain_groups(&table, &remote, &inventory.origin));
    }
    let node = Node { value: Value::Array(groups), origin: hosts.origin.clone() };
    if let Value::Table(entries) = &mut root.value
        && let Some(entry) = entries.iter_mut().find(|entry| entry.key == "hosts")
    {
        entry.node = node;
    }
    Ok(warnings)
}

fn read_inventory(table: &Table<'_>, client: &Client) -> Result<Inventory> {
    table.forbid(&["name", "count", "address", "addresses", "aliases"], "comes from the `inventory`")?;
    table.forbid(
        &["upstream", "command", "container"],
        "cannot serve an inventory's hosts, which are always simulated",
    )?;
    if client.stack().is_some_and(|stack| stack.options.contains_key("groups")) {
        let problem = client.origin.problem("the option `groups` is for hosts that come from no inventory");
        return Err(problem.help("remove it; the inventory's own groups apply"));
    }
    Ok(Inventory {
        source: table.need("inventory", "\"inventory.yml\"", read::text)?,
        limit: table.get("limit", read::text)?,
        aliases: Vec::new(),
        origin: table.origin_of("inventory").clone(),
    })
}

fn defaults(table: &Table<'_>, listing: &Listing, client: &Client) -> Result<Defaults> {
    let serve = table.get("serve", |node| form::word(&["ssh", "winrm"]).read(node))?;
    let forced = client.stack().and_then(|stack| stack.text("connection")).map(str::to_owned);
    Ok(Defaults {
        connection: serve.or(listing.connection.clone()).unwrap_or("ssh".to_owned()),
        forced,
        port: table.get("port", |node| form::port().read(node))?,
        ssh_port: listing.ssh_port,
    })
}

fn no_hosts(table: &Table<'_>, inventory: &Inventory, is_empty: bool) -> Diagnostic {
    let source = &inventory.source;
    match (is_empty, &inventory.limit) {
        (true, Some(limit)) => (table.origin_of("limit"))
            .problem(format!("no host of the inventory `{source}` matches the limit `{limit}`"))
            .help("`ansible-inventory --graph` shows its groups and hosts"),
        (true, None) => (inventory.origin)
            .problem(format!("the inventory `{source}` gives no hosts"))
            .help("`ansible-inventory --graph` shows what Ansible finds in it; check any --limit too"),
        (false, _) => (inventory.origin)
            .problem(format!("every host of the inventory `{source}` has the connection `local`"))
            .help("only hosts that Ansible reaches by ssh, winrm or psrp can be simulated"),
    }
}

fn check_distinct(endpoints: &[Endpoint], origin: &Origin) -> Result<()> {
    let mut seen = HashMap::new();
    for Endpoint { alias, host, port, .. } in endpoints {
        let place = host.address.map_or(host.name.clone(), |address| address.to_string());
        if let Some(other) = seen.insert((place.clone(), port), alias) {
            let problem = format!("the hosts `{other}` and `{alias}` are both at {place}, port {port}");
            let help = format!(
                "give one another `ansible_host` or `ansible_port`, or {}",
                endpoint::leave_out(alias)
            );
            return Err(origin.problem(problem).help(help));
        }
    }
    Ok(())
}

/// Each has the keys of `table` that suit its kind of host.
fn plain_groups(table: &Table<'_>, endpoints: &[Endpoint], origin: &Origin) -> Vec<Node> {
    let mut sorted = BTreeMap::<_, Vec<&Endpoint>>::new();
    for endpoint in endpoints {
        sorted.entry((endpoint.is_winrm, endpoint.port)).or_default().push(endpoint);
    }
    let foreign = [false, true].map(Inventory::keys_foreign_to);
    let group = |((is_winrm, port), endpoints): ((bool, u16), Vec<&Endpoint>)| {
        let hosts = || endpoints.iter().map(|endpoint| &endpoint.host);
        let aliases = endpoints.iter().map(|endpoint| (endpoint.alias.to_lowercase(), &endpoint.host.name));
        let aliases = aliases.filter(|(alias, name)| alias != *name);
        let mut keys = vec![
            ("serve", json!(if is_winrm { "winrm" } else { "ssh" })),
            ("port", json!(port)),
            ("names", hosts().map(|host| host.name.as_str()).collect()),
            ("aliases", aliases.map(|(alias, name)| (alias, name.as_str())).collect()),
        ];
        if hosts().any(|host| host.address.is_some()) {
            let each = hosts().map(|host| host.address.map(|it| it.to_string()).unwrap_or_default());
            keys.push(("address", each.collect()));
        }
        let is_kept = |entry: &&Entry| {
            let key = entry.key.as_str();
            !foreign[usize::from(is_winrm)].contains(&key) && keys.iter().all(|(own, _)| *own != key)
        };
        let own = keys.iter().map(|(key, value)| Entry {
            key: (*key).to_owned(),
            origin: origin.clone(),
            node: Node::from_json(value, origin),
        });
        let entries = table.entries.iter().filter(is_kept).cloned().chain(own);
        Node { value: Value::Table(entries.collect()), origin: origin.clone() }
    };
    sorted.into_iter().map(group).collect()
}
