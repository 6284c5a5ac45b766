//! The Kerberos realms of a fleet's WinRM hosts. Each has a KDC, which is a back end that no scenario lists.

use std::collections::HashSet;

use flakeline_faults::address::Family;

use super::winrm::is_plain_name;
use super::{Group, Names, names};

pub const KDC_PORT: u16 = 88;
/// Of a host whose name has no domain.
const USUAL: &str = "FLEET.TEST";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Realm {
    pub name: String,
    /// The host that is its KDC.
    pub kdc: String,
}

/// In the order of their first hosts.
pub(crate) fn of(groups: &[Group]) -> Vec<Realm> {
    let (mut seen, mut all) = (HashSet::new(), Vec::new());
    for group in groups {
        let Some(winrm) = group.server.winrm() else { continue };
        let of_user = winrm.user.rsplit_once('@').map(|(_, realm)| realm).filter(|it| is_plain_name(it));
        for host in group.names.iter() {
            let name = winrm.realm.as_deref().or(of_user).map_or_else(|| of_host(host), str::to_owned);
            if seen.insert(name.clone()) {
                all.push(name);
            }
        }
    }
    let hosts = groups.iter().flat_map(|group| group.names.iter());
    let taken: HashSet<&String> = hosts.filter(|name| name.starts_with("kdc.")).collect();
    let with_kdc = |name: String| {
        let mut kdc = format!("kdc.{}", name.to_lowercase());
        while taken.contains(&kdc) {
            kdc.insert_str(0, "kdc.");
        }
        Realm { name, kdc }
    };
    all.into_iter().map(with_kdc).collect()
}

fn of_host(host: &str) -> String {
    let domain = host.split_once('.').map(|(_, domain)| domain).filter(|_| names::literal(host).is_none());
    domain.filter(|domain| is_plain_name(domain)).unwrap_or(USUAL).to_uppercase()
}

/// The KDCs as groups that know no protocol's faults, for checking the rules that name them.
pub(crate) fn kdc_groups(groups: &[Group]) -> Vec<Group> {
    let group = |realm: Realm| Group {
        names: Names::new(&realm.kdc, 1),
        port: KDC_PORT,
        addresses: vec![Family::Ipv4],
        ..Group::default()
    };
    of(groups).into_iter().map(group).collect()
}
