use std::process::Command;

use serde_json::Value;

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
