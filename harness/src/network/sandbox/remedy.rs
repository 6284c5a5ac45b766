//! What to do about a machine that forbids the sandbox.

use std::fs;
use std::path::Path;

use super::kernel;

/// `why` is the error of the step that failed.
pub fn remedy(why: &str) -> String {
    // No setting helps then, whichever step failed first.
    if let Some(lack) = kernel::OPEN_TREE.lack() {
        return format!("The kernel is the cause: {lack}.\nRun Flakeline on a kernel that offers that call.");
    }
    let in_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists());
    let program = std::env::current_exe().unwrap_or("flakeline".into());
    choose(
        why,
        |name| fs::read_to_string(Path::new("/proc/sys").join(name.replace('.', "/"))).ok(),
        in_container,
        &program,
    )
}

fn choose(why: &str, sysctl: impl Fn(&str) -> Option<String>, in_container: bool, program: &Path) -> String {
    let is = |name: &str, value: &str| sysctl(name).is_some_and(|found| found.trim() == value);
    let limits = ["user", "pid", "net", "mnt", "uts"].map(|kind| format!("user.max_{kind}_namespaces"));
    if let Some(limit) =
        limits.iter().find(|limit| is(limit, "0")).or(why.contains("No space left").then_some(&limits[0]))
    {
        format!(
            "The kernel's limit on namespaces is used up or zero. Raise it:\n  sudo sysctl -w {limit}=15000"
        )
    } else if is("kernel.unprivileged_userns_clone", "0") {
        "This kernel reserves user namespaces for root. Allow them:\n  sudo sysctl -w kernel.unprivileged_userns_clone=1".to_owned()
    } else if why.contains("bypass the sandbox's DNS") {
        "Make sure that /etc/resolv.conf exists, and that RES_OPTIONS, LOCALDOMAIN and LD_PRELOAD do not divert look-ups.".to_owned()
    } else if in_container || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
        "The container's security profile forbids namespaces or mounts. Start it with:\n  \
         docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined ..."
            .to_owned()
    } else if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        format!(
            "AppArmor restricts user namespaces, as on Ubuntu 24.04. Lift that for the machine:\n  \
             sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0\n\
             or for Flakeline alone, with `sudo apparmor_parser -r` on a file /etc/apparmor.d/flakeline that holds:\n  \
             abi <abi/4.0>,\n  profile flakeline \"{}\" flags=(unconfined) {{ userns, }}",
            program.display()
        )
    } else {
        "Something forbids that step: a seccomp filter, a security module or a chroot. This must succeed:\n  \
         unshare --user --map-root-user --net --mount --pid --fork --mount-proc true"
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_fits_the_machine() {
        let remedy = |set: &str, value: &str, in_container| {
            choose(
                "denied",
                |name| (name == set).then(|| format!("{value}\n")),
                in_container,
                Path::new("/opt/flakeline"),
            )
        };
        assert!(remedy("user.max_net_namespaces", "0", true).ends_with("user.max_net_namespaces=15000"));
        assert!(
            remedy("kernel.unprivileged_userns_clone", "0", false).ends_with("unprivileged_userns_clone=1")
        );
        assert!(remedy("", "", true).contains("seccomp=unconfined"));
    }
}
