//! Signals, and what is left afterwards.

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::rates::built_in;
use crate::support::{Folder, client, marker, processes_with, wait_until};

crate::tests! {
    nothing_survives_the_run_even_after_kill_9: [SANDBOX],
    a_signal_stops_the_run_with_a_partial_report: [],
    a_second_signal_does_not_wait_for_the_run: [] Sleeps,
    kill_9_leaves_a_readable_history_and_no_server_or_mount: [SANDBOX, PYTHON] Sleeps,
    two_runs_at_once_do_not_disturb_each_other: [SANDBOX],
    a_terminal_gets_progress_and_colour_and_a_pipe_neither: [SCRIPT],
}

fn nothing_survives_the_run_even_after_kill_9() {
    for mode in ["sandbox", "portable"] {
        for is_killed in [false, true] {
            let (folder, marker) = (Folder::new(), marker());
            std::fs::create_dir(folder.path("tmp")).unwrap();
            let script = format!(
                "trap '' TERM HUP; (env -i setsid sleep {marker} &); touch started; while [ ! -e done ]; do sleep 0.05; done"
            );
            folder.write(
                "s.toml",
                format!(
                    "hosts = [{{ serve = 'echo' }}]\nload.operations = 1\nclient.exec = {}",
                    json!(["sh", "-c", script])
                ),
            );
            let mut command = folder.command(&format!("flakeline run s.toml --mode {mode}"));
            command.env("TMPDIR", folder.path("tmp"));
            let running = folder.spawn(command);
            wait_until("the daemon runs", || folder.path("started").exists() && processes_with(&marker) >= 2);
            let is_clean =
                || processes_with(&marker) == 0 && folder.path("tmp").read_dir().unwrap().count() == 0;
            if is_killed {
                running.signal(Signal::KILL);
                wait_until("everything is gone", is_clean);
            } else {
                folder.write("done", "");
                running.finish();
                assert!(is_clean(), "{mode}");
            }
        }
    }
}

fn a_signal_stops_the_run_with_a_partial_report() {
    for signal in [Signal::INT, Signal::TERM] {
        let folder = Folder::new();
        folder.write("s.toml", built_in(&[], "", "operations = 3000000, gap = '10ms'"));
        let running = folder.start("flakeline run s.toml --out out");
        folder.wait_for_operations("out");
        running.signal(signal);
        let ran = running.finish().exits(130).says("the run is incomplete");
        assert_eq!(
            (&ran.report["complete"], &ran.report["verdict"]),
            (&json!(false), &json!("inconclusive"))
        );
        assert_eq!(
            (ran.count("operations"), ran.count("failures")),
            (ran.events("operation").len() as u64, 0)
        );
    }
}

fn a_second_signal_does_not_wait_for_the_run() {
    let folder = Folder::new();
    folder.write("s.toml", built_in(&[], "", "operations = 3000000, gap = '10ms'"));
    let running = folder.start("flakeline run s.toml --out out");
    folder.wait_for_operations("out");
    // Stopped, it cannot wind down, and its reaper kills it after a grace period.
    let stage = running.runner();
    kill_process(stage, Signal::STOP).unwrap();
    running.signal(Signal::INT);
    running.signal(Signal::TERM);
    assert!(running.finish().exits(130).report.is_null());
    wait_until("the stage is gone", || !std::path::Path::new(&format!("/proc/{stage}")).exists());
    folder.call("flakeline report out").exits(3).says("the run is incomplete");
}

fn kill_9_leaves_a_readable_history_and_no_server_or_mount() {
    for mode in ["sandbox", "portable"] {
        let (folder, marker) = (Folder::new(), marker());
        let server = json!([
            "sh",
            "-c",
            format!("trap '' TERM; setsid sleep {marker} & exec python3 \"$0\" {{port}}"),
            client("server.py")
        ]);
        // After three operations nothing more happens, so only the clock can have flushed them.
        let exec = json!(["sh", "-c", format!("[ {{op}} -lt 3 ] || exec sleep {marker}")]);
        folder.write(
            "s.toml",
            format!(
                "hosts = [{{ port = 7, command = {server} }}]\nclient = {{ exec = {exec}, timeout = '1h' }}"
            ),
        );
        let running = folder.start(&format!("flakeline run s.toml --mode {mode} --out out"));
        wait_until("three operations are on disk", || {
            folder.read("out/history.jsonl").contains(r#""op":2,"#)
        });
        let mounts = std::fs::read_link(format!("/proc/{}/ns/mnt", running.runner())).unwrap();
        let is_member = |process: std::fs::DirEntry| {
            process.path().join("ns/mnt").read_link().ok() == Some(mounts.clone())
        };
        running.signal(Signal::KILL);
        wait_until("its processes are gone", || processes_with(&marker) == 0);
        if mode == "sandbox" {
            wait_until("its mounts are gone", || {
                !std::fs::read_dir("/proc").unwrap().flatten().any(is_member)
            });
        }
        folder.call("flakeline report out").exits(3).says("it ended after 3 of 1,000 operations");
    }
}

fn two_runs_at_once_do_not_disturb_each_other() {
    let folder = Folder::new();
    let rules = [
        "kind = 'refuse', probability = '2%'",
        "kind = 'reset', probability = '2%'",
        "kind = 'dns', probability = '2%'",
    ];
    folder.write("s.toml", built_in(&rules, "pool = false", "operations = 1000"));
    folder.write("other.toml", built_in(&["kind = 'refuse'"], "", "operations = 3000000, gap = '50ms'"));
    for mode in ["sandbox", "portable"] {
        let run = |out: &str| {
            folder.call(&format!("flakeline run s.toml --seed 1 --mode {mode} --out {mode}-{out}")).exits(0)
        };
        let alone = run("alone");
        // The same names and ports, with every connection refused.
        let other = folder.start(&format!("flakeline run other.toml --mode {mode} --out {mode}"));
        folder.wait_for_operations(mode);
        let beside = run("beside");
        other.signal(Signal::INT);
        let other = other.finish().exits(130);
        assert!(alone.failures().len() > 30 && alone.failures() == beside.failures());
        assert_eq!(other.count("classes/refused"), other.count("operations"));
    }
}

fn a_terminal_gets_progress_and_colour_and_a_pipe_neither() {
    let folder = Folder::new();
    folder.write("s.toml", built_in(&[], "", "operations = 500, gap = '100ms'"));
    let on_terminal = |variables: &str| {
        let line = format!(
            "env -u NO_COLOR -u CI TERM=xterm {variables} script -qec \"stty cols 100; '{}' run s.toml\" /dev/null",
            crate::support::BINARY
        );
        folder.call(&line).exits(0).stdout
    };
    let shown = on_terminal("");
    assert!(shown.contains("/500") && shown.contains("\x1b[32m"), "{shown:?}");
    assert!(!on_terminal("NO_COLOR=1").contains("\x1b[32m"));
    let piped = folder.call("flakeline run s.toml").exits(0);
    assert!(!piped.stdout.contains('\x1b') && !piped.stderr.contains(['\x1b', '\r']), "{piped}");
}
