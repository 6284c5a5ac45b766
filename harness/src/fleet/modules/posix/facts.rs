//! The facts of a small Debian 12 server.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value, json};

use super::{Account, Machine, Note};

pub(super) const PYTHON: &str = "/usr/bin/python3";
pub(super) const OS_RELEASE: &str = "PRETTY_NAME=\"Debian GNU/Linux 12 (bookworm)\"\nNAME=\"Debian GNU/Linux\"\n\
                                     VERSION_ID=\"12\"\nVERSION_CODENAME=bookworm\nID=debian\n";
/// Reserved for documentation, so a play that passes it on names no real machine.
const ADDRESS: &str = "192.0.2.10";

pub(super) fn of(account: &Account) -> Map<String, Value> {
    let Account { host, user, .. } = account;
    let (short, domain) = host.split_once('.').unwrap_or((host, ""));
    let (home, id) = (account.path("~"), if user == "root" { 0 } else { 1000 });
    let ipv4 = json!({
        "address": ADDRESS, "netmask": "255.255.255.0", "network": "192.0.2.0", "prefix": "24",
        "gateway": "192.0.2.1", "interface": "eth0", "macaddress": "02:00:00:00:00:01", "mtu": 1500,
    });
    let system = json!({
        "system": "Linux", "os_family": "Debian", "distribution": "Debian", "distribution_release": "bookworm",
        "distribution_version": "12.0", "distribution_major_version": "12", "kernel": "6.1.0-9-amd64",
        "lsb": {"id": "Debian", "codename": "bookworm", "release": "12", "major_release": "12"},
        "pkg_mgr": "apt", "service_mgr": "systemd", "selinux": {"status": "disabled"},
        "apparmor": {"status": "disabled"}, "fips": false, "local": {}, "date_time": date_time(),
        "python_version": "3.11.2",
        "python": {"executable": PYTHON, "version": {"major": 3, "minor": 11, "micro": 2}},
    });
    let hardware = json!({
        "architecture": "x86_64", "machine": "x86_64", "userspace_bits": "64", "processor_count": 1,
        "processor_cores": 2, "processor_vcpus": 2, "processor_nproc": 2, "memtotal_mb": 4096, "memfree_mb": 2048,
        "swaptotal_mb": 0, "virtualization_type": "kvm", "virtualization_role": "guest", "uptime_seconds": 3600,
        "devices": {},
        "mounts": [{
            "mount": "/", "device": "/dev/vda1", "fstype": "ext4", "options": "rw",
            "size_total": 64_u64 << 30, "size_available": 48_u64 << 30,
        }],
    });
    let identity = json!({
        "hostname": short, "nodename": short, "fqdn": host, "domain": domain, "interfaces": ["lo", "eth0"],
        "default_ipv4": ipv4, "default_ipv6": {}, "all_ipv4_addresses": [ADDRESS], "all_ipv6_addresses": [],
        "eth0": {"device": "eth0", "active": true, "ipv4": ipv4}, "dns": {"nameservers": ["192.0.2.1"]},
        "user_id": user, "user_uid": id, "user_gid": id, "user_dir": home, "user_shell": "/bin/bash",
        "env": {"HOME": home, "USER": user, "SHELL": "/bin/bash", "PATH": "/usr/local/bin:/usr/bin:/bin"},
    });
    let all = [&system, &hardware, &identity].into_iter().filter_map(Value::as_object).flatten();
    // With `module_setup`, smart gathering knows that the host has its facts.
    all.map(|(name, value)| (format!("ansible_{name}"), value.clone()))
        .chain([("module_setup".to_owned(), json!(true))])
        .collect()
}

fn date_time() -> Value {
    let now = SystemTime::now();
    let stamp = humantime::format_rfc3339_seconds(now).to_string();
    let parts: Vec<_> = stamp.split(['-', 'T', ':', 'Z']).collect();
    let epoch = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().to_string();
    let basic = stamp.replace(['-', ':', 'Z'], "");
    json!({
        "year": parts[0], "month": parts[1], "day": parts[2], "hour": parts[3], "minute": parts[4],
        "second": parts[5], "date": parts[..3].join("-"), "time": parts[3..6].join(":"), "epoch": epoch,
        "epoch_int": epoch, "iso8601": stamp, "iso8601_basic": format!("{basic}000000"),
        "iso8601_basic_short": basic, "tz": "UTC", "tz_offset": "+0000",
    })
}

/// The services that tasks have started or stopped.
pub(super) fn services(machine: &Machine) -> Value {
    let describe = |(name, is_running): (&str, bool)| {
        let state = if is_running { "running" } else { "stopped" };
        let status = if machine.noted(Note::Enabled, name) == Some(false) { "disabled" } else { "enabled" };
        let name = format!("{name}.service");
        (name.clone(), json!({"name": name, "state": state, "status": status, "source": "systemd"}))
    };
    json!({"ansible_facts": {"services": machine.all_noted(Note::Running).map(describe).collect::<Map<_, _>>()}})
}

/// The packages that tasks have installed.
pub(super) fn packages(machine: &Machine) -> Value {
    let packages: Map<_, _> = machine
        .all_noted(Note::Installed)
        .filter(|(_, is_installed)| *is_installed)
        .map(|(name, _)| (name.to_owned(), json!([{"name": name, "version": "1.0", "source": "apt"}])))
        .collect();
    json!({"ansible_facts": {"packages": packages}})
}
