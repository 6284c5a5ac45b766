//! What the simulated WinRM and SSH hosts cost beside their real clients. Needs the tools that `ci/setup` installs.

use std::process::Command;

use serde_json::Value;

const ANSIBLE: &str = "
    hosts = [{ count = 80, serve = 'winrm' }]
    client = { stack = 'ansible', options = { playbook = '{files}/site.yml', forks = 25 } }
    files.'site.yml' = '[{hosts: all, gather_facts: false, tasks: [ansible.windows.win_ping: {}, ansible.windows.win_ping: {}, ansible.windows.win_ping: {}]}]'";

/// Every host keeps its master's connection until the run ends.
const SSH: &str = "
    hosts = [{ count = 500, serve = 'ssh' }]
    client = { stack = 'openssh', options = { control_persist = '1h', args = ['-o', 'KexAlgorithms=curve25519-sha256'] } }
    load = { operations = 1000, concurrency = 8 }";

/// The report of the run's only variant.
pub fn run(scenario: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("s.toml"), scenario).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_flakeline"));
    let output =
        command.args(["run", "s.toml", "--seed", "1", "--out", "out"]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let mut report: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("out/report.json")).unwrap()).unwrap();
    assert_eq!(report["variants"][0]["failures"], 0);
    report["variants"][0].take()
}

fn main() {
    let report = run(ANSIBLE);
    let number = |pointer: &str| report.pointer(pointer).and_then(serde_json::Value::as_f64).unwrap();
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let share =
        number("/usage/harness_cpu_ms") / (number("/usage/machine_busy") * number("/elapsed_ms") * cores);
    println!("the harness's share of the CPU of an Ansible WinRM run: {:.1}%", share * 100.0);

    let report = run(SSH);
    assert_eq!(report["connections_per_operation"], 0.5);
    println!(
        "peak memory with 500 SSH hosts connected: {:.0} MB",
        report["usage"]["harness_peak_bytes"].as_f64().unwrap() / 1e6
    );
}
