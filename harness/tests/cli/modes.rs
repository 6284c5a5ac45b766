//! The choice of a mode, with namespaces really denied.

use serde_json::json;

use crate::support::{Folder, Ran, client};

crate::tests! {
    quickstart_shows_its_four_faults_without_namespaces: [SANDBOX, IP],
    doctor_tries_the_set_up_and_gives_the_remedy: [SANDBOX, IP],
    a_fault_that_the_mode_lacks_is_refused_by_name: [SANDBOX, IP],
    portable_refusals_and_resets_are_true: [SANDBOX, IP, PYTHON],
    sandboxes_side_by_side_share_files_but_no_process_ids: [SANDBOX],
}

/// Runs in a network of its own, where no namespace of this kind can be made.
fn denied(folder: &Folder, kind: &str, line: &str) -> Ran {
    folder.call(&format!("unshare --map-root-user --net sh -c 'ip link set lo up && echo 0 > /proc/sys/user/max_{kind}_namespaces && exec \"$@\"' - {line}"))
}

/// `shipping` runs it in the sandbox.
fn quickstart_shows_its_four_faults_without_namespaces() {
    let folder = Folder::new();
    let ran = denied(&folder, "user", "flakeline run quickstart --seed 1 --out out");
    let ran = ran.exits(0).says("Using intercept mode");
    assert!(ran.report["mode_reason"].as_str().unwrap().contains("cannot create a user namespace"));
    let verdicts = [
        &ran.report["mode"],
        &ran.first()["verdict"],
        &ran.report["variants"][1]["verdict"],
        &ran.first()["hosts"],
    ];
    assert_eq!(json!(verdicts), json!(["intercept", "fail", "pass", 200]));
    assert!((0..4).all(|rule| ran.count(&format!("faults/{rule}/failed")) > 0), "{ran}");
    assert_eq!(ran.count("unexplained"), 0, "{ran}");
}

fn doctor_tries_the_set_up_and_gives_the_remedy() {
    let folder = Folder::new();
    let ran = folder.call("flakeline doctor").exits(0).says("Every fault is available");
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/modes.md")).unwrap();
    let table = |text: &str| -> Vec<String> {
        let rows = text.lines().skip_while(|line| !line.starts_with('|'));
        rows.take_while(|line| line.starts_with('|')).map(str::to_owned).collect()
    };
    assert!(table(&manual).len() > 2);
    assert_eq!(table(&manual), table(&ran.stdout), "copy doctor's table into docs/modes.md");
    denied(&folder, "user", "flakeline doctor")
        .exits(1)
        .says("cannot create a user namespace")
        .says("ok intercept mode")
        .says("sudo sysctl -w user.max_user_namespaces=");
    // As on Ubuntu 24.04, the first step works and a later one does not.
    denied(&folder, "net", "flakeline doctor")
        .exits(1)
        .says("cannot create a network namespace")
        .says("user.max_net_namespaces=");
}

fn a_fault_that_the_mode_lacks_is_refused_by_name() {
    let folder = Folder::new();
    for fault in [
        "blackhole",
        "unreachable",
        "slow_connect,delay=1s",
        "vanish",
        "loss,share=1%",
        "idle,after=1s,then=forget",
        "dns",
    ] {
        let (line, name) =
            (format!("--fault {fault} --out out -- touch 'ran-{{port}}'"), fault.split(',').next().unwrap());
        let refusal = format!("portable mode cannot produce the fault `{name}`");
        folder.call(&format!("flakeline exec --mode portable {line}")).exits(2).says(&refusal);
    }
    let (line, refusal) =
        ("--fault loss,share=1% --out out -- true", "intercept mode cannot produce the fault `loss`");
    denied(&folder, "user", &format!("flakeline exec --mode intercept {line}")).exits(2).says(refusal);
    denied(&folder, "user", &format!("flakeline exec {line}")).exits(4).says(refusal).says("sysctl");
    denied(&folder, "user", "flakeline exec --mode sandbox -- true")
        .exits(4)
        .says("the sandbox is unavailable");
    folder.call("flakeline exec --mode portable -- echo '{host}'").exits(2).says("write {host}:{port}");
    assert!(!folder.path("out").exists());
}

fn sandboxes_side_by_side_share_files_but_no_process_ids() {
    let folder = Folder::new();
    // Each waits for the others, so that all three sandboxes are alive together.
    folder.write("meet.sh", "echo $$ >> pids; until [ $(wc -l < pids) = 3 ]; do sleep 0.1; done");
    let line = "flakeline exec --mode sandbox --hosts 1 --operations 1 --timeout 200s -- sh meet.sh";
    [line; 3].map(|line| folder.start(line)).into_iter().for_each(|run| drop(run.finish()));
    let pids = folder.read("pids");
    assert_eq!(pids.lines().collect::<std::collections::HashSet<_>>().len(), 3, "{pids}");
}

fn portable_refusals_and_resets_are_true() {
    let folder = Folder::new();
    let flags =
        "--hosts 20 --operations 1000 --concurrency 4 --seed 1 --fault refuse:5% --fault reset:5% --worker";
    let line = |name: &str| {
        format!(
            "flakeline exec --mode {name} {flags} --out {name} -- python3 '{}' {name}.log",
            client("fetch_worker.py")
        )
    };
    let (portable, sandboxed) =
        (denied(&folder, "user", &line("portable")).exits(0), folder.call(&line("sandbox")).exits(0));
    let logged =
        |errno: &str| folder.read("portable.log").lines().filter(|line| line.ends_with(errno)).count() as u64;
    assert_eq!(portable.first()["classes"], json!({"refused": logged(" 111"), "reset": logged(" 104")}));
    assert!(logged(" 111") > 20 && portable.report["mode"] == "portable");
    assert_eq!(portable.failures(), sandboxed.failures());
}
