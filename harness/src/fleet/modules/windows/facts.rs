//! What `setup` finds: a small member server that runs Windows Server 2022.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::paths::{PROFILE, VARIABLES};

/// As "2026-12-26T05:22:57Z".
pub(super) fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

pub(super) fn of(name: &str, user: &str) -> Value {
    let (short, domain) = name.split_once('.').unwrap_or((name, ""));
    let netbios: String = short.to_uppercase().chars().take(15).collect();
    let mut env: Value = VARIABLES.into_iter().collect();
    (env["COMPUTERNAME"], env["USERNAME"]) = (netbios.as_str().into(), user.into());
    let now = now();
    let epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let date_time = json!({
        "date": now[..10], "time": now[11..19], "year": now[..4], "month": now[5..7], "day": now[8..10],
        "hour": now[11..13], "minute": now[14..16], "second": now[17..19], "iso8601": now,
        "iso8601_basic_short": now[..19].replace(['-', ':'], ""), "epoch": epoch.to_string(), "epoch_int": epoch,
        "tz": "UTC", "tz_offset": "+00:00",
    });
    let system = json!({
        "os_family": "Windows", "system": "Win32NT", "kernel": "10.0.20348.0", "powershell_version": 5,
        "distribution": "Microsoft Windows Server 2022 Standard", "os_name": "Microsoft Windows Server 2022 Standard",
        "distribution_version": "10.0.20348.0", "distribution_major_version": "10",
        "os_product_type": "server", "os_installation_type": "Server", "reboot_pending": false,
        "uptime_seconds": 86_400, "date_time": date_time, "env": env,
    });
    let hardware = json!({
        "architecture": "64-bit", "architecture2": "x86_64", "memtotal_mb": 8192, "memfree_mb": 4096,
        "processor_count": 1, "processor_cores": 2, "processor_vcpus": 2, "processor_threads_per_core": 1,
        "system_vendor": "Flakeline", "product_name": "Simulated host",
        "virtualization_role": "guest", "virtualization_type": "NA",
        "ip_addresses": ["192.0.2.10"],
        "interfaces": [{"connection_name": "Ethernet", "ipv4": {"address": "192.0.2.10", "prefix": "24"}}],
    });
    let identity = json!({
        "hostname": short, "fqdn": name, "nodename": name, "domain": domain, "netbios_name": netbios,
        "windows_domain": domain, "windows_domain_member": true, "windows_domain_role": "Member server",
        "user_id": user, "user_dir": PROFILE,
    });
    let parts = [system, hardware, identity];
    let named = parts.iter().filter_map(Value::as_object).flatten();
    let mut facts: Value = named.map(|(name, fact)| (format!("ansible_{name}"), fact.clone())).collect();
    (facts["module_setup"], facts["gather_subset"]) = (true.into(), json!(["all"]));
    facts
}
