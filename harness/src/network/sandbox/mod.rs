//! Private user, process, network and mount namespaces, made without root. They keep clients' traffic in and
//! their processes accounted for. They are no security boundary: clients still see the user's files.

pub mod kernel;
mod mounts;
mod network;
mod pids;
mod remedy;
mod user;

use std::fs;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flakeline_faults::dns::{CANARY, CANARY_ADDRESS};
use flakeline_scenarios::plan::Plan;
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

pub use self::network::{has_ipv6, set_up_network};
pub use self::pids::{Pids, can_separate_pids};
pub use self::remedy::remedy;
pub use self::user::user_name;
use crate::os::sys;

/// In the scratch folder. In the sandbox it is also the system-wide configuration, so a plain `ssh` finds it.
pub const SSH_CONFIG: &str = "ssh/config";

/// It has no dot, or resolvers would take the rest for a search domain.
const HOSTNAME: &str = "flakeline";

/// Gives this process the rights to make the other namespaces, and makes its next child process 1 of a new one.
pub fn enter_user_namespace() -> Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    sys::unshare(UnshareFlags::NEWUSER).context("cannot create a user namespace")?;
    let map = |id: u32| format!("{} {id} 1", user::inside(id));
    for (file, text) in [("setgroups", "deny".to_owned()), ("uid_map", map(user)), ("gid_map", map(group))] {
        fs::write(Path::new("/proc/self").join(file), text)
            .context("cannot map the user into a user namespace")?;
    }
    sys::unshare(UnshareFlags::NEWPID).context("cannot create a PID namespace")
}

/// For process 1, which must hold on to the result for as long as the sandbox lives.
pub fn enter(plan: &Plan, scratch: &Path) -> Result<Pids> {
    let pids = Pids::claim();
    for (flag, name) in
        [(UnshareFlags::NEWNET, "network"), (UnshareFlags::NEWNS, "mount"), (UnshareFlags::NEWUTS, "UTS")]
    {
        sys::unshare(flag).with_context(|| format!("cannot create a {name} namespace"))?;
    }
    rustix::system::sethostname(HOSTNAME.as_bytes()).context("cannot set the sandbox's host name")?;
    mounts::set_up(plan, scratch)?;
    pids.keep_within();
    Ok(pids)
}

/// Asks the C library, as a client would, for a name that only the fleet's DNS server knows.
pub fn prove_resolver() -> Result<()> {
    let found = (format!("{CANARY}."), 0)
        .to_socket_addrs()
        .map(|found| found.map(|address| address.ip()).collect::<Vec<_>>());
    let is_ours = found.as_ref().is_ok_and(|found| found.contains(&IpAddr::V4(CANARY_ADDRESS)));
    ensure!(is_ours, "look-ups bypass the sandbox's DNS server: the canary {CANARY} gave {found:?}");
    Ok(())
}
