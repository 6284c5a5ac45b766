//! Points Kerberos clients at the fleet's KDCs, and away from the user's own realms and tickets.

use anyhow::Result;
use flakeline_scenarios::plan::Plan;
use flakeline_scenarios::plan::capabilities::Capabilities;

use crate::network::sandbox::KRB5_CONFIG;
use crate::os::scratch::Scratch;

/// The relay carries only TCP. A host's name is taken as it is given, so a login adds no look-up of it.
const SETTINGS: &str = "udp_preference_limit = 1
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
qualify_shortname = \"\"
forwardable = true
";

/// Writes `krb5.conf`, and gives the variables for every command of the run.
pub(super) fn configure(
    plan: &Plan,
    mode: &Capabilities,
    scratch: &Scratch,
) -> Result<Vec<(String, String)>> {
    if !plan.has_winrm() {
        return Ok(Vec::new());
    }
    // Where names do not resolve, a look-up of the KDC would go to the machine's resolver.
    let realms = if mode.own_addresses { plan.realms() } else { Vec::new() };
    let usual = realms.first().map(|realm| format!("default_realm = {}\n", realm.name)).unwrap_or_default();
    let kdcs: String =
        realms.iter().map(|realm| format!("{} = {{\nkdc = {}\n}}\n", realm.name, realm.kdc)).collect();
    let config =
        scratch.write(KRB5_CONFIG, &format!("[libdefaults]\n{usual}{SETTINGS}\n[realms]\n{kdcs}"))?;
    Ok(vec![
        ("KRB5_CONFIG".to_owned(), config.to_string_lossy().into_owned()),
        ("KRB5CCNAME".to_owned(), format!("FILE:{}", scratch.path("client/tickets").display())),
    ])
}
