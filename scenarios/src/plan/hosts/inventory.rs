//! The keys of a group whose hosts come from the user's Ansible inventory.

use super::server::Server;
use super::ssh::SSH;
use super::winrm::WINRM;
use crate::keys::{self, Keys, Slot, form};
use crate::syntax::diagnostic::Origin;

/// Where a group's `names` came from. A plan holds the names themselves, so a saved run has the hosts that it had.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// What `ansible-inventory` reads.
    pub source: String,
    pub limit: Option<String>,
    /// Each name in the inventory, in lower case, that is not its host's name in the fleet, with that name.
    pub aliases: Vec<(String, String)>,
    pub origin: Origin,
}

impl Inventory {
    pub(super) fn keys(this: &mut Option<Self>, server: &mut Server, keys: &mut Keys<'_>) {
        let mut source = this.as_ref().map(|inventory| inventory.source.clone());
        let Self { mut limit, mut aliases, .. } = this.clone().unwrap_or_default();
        let about = "An Ansible inventory, whose hosts are simulated.";
        keys.key("inventory", about, form::text(), Slot::Optional(&mut source));
        let about = "Only the hosts of `inventory` that match this Ansible pattern.";
        keys.key("limit", about, form::text(), Slot::Optional(&mut limit));
        let about = "With `inventory` and `names`: the inventory's names that stand for other `names`.";
        keys.key("aliases", about, form::map("`aliases`", form::text()), Slot::Or(&mut aliases, Vec::new()));
        keys.on_read(|table| {
            let Some(source) = source else {
                return table.forbid(&["limit", "aliases"], "is for hosts from an `inventory`");
            };
            table.forbid(&["user", "password"], "is not needed: an inventory's hosts let any login in")?;
            let origin = table.origin_of("inventory").clone();
            match server {
                Server::Ssh(ssh) => ssh.admits_anyone = true,
                Server::Winrm(winrm) => winrm.admits_anyone = true,
                _ => {
                    let problem = origin.problem("an inventory's hosts are simulated SSH or WinRM hosts");
                    return Err(
                        problem.help(format!("put the {} hosts in a group of their own", server.kind()))
                    );
                }
            }
            *this = Some(Self { source, limit, aliases, origin });
            Ok(())
        });
    }

    /// The keys that only the inventory's other kind of host has.
    pub(crate) fn keys_foreign_to(is_winrm: bool) -> Vec<&'static str> {
        let [ssh, winrm] = [SSH, WINRM].map(|protocol| keys::names(|keys| (protocol.blank)().settings(keys)));
        let (own, others) = if is_winrm { (winrm, ssh) } else { (ssh, winrm) };
        others.into_iter().filter(|key| !own.contains(key)).collect()
    }
}
