//! Signals, and what is left afterwards.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Folder, marker, processes_with, wait_until};

crate::tests! {
    nothing_survives_the_run_even_after_kill_9: [SANDBOX],
    a_signal_stops_the_run_with_a_partial_report: [],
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
        folder.write("s.toml", crate::rates::built_in(&[], "", "operations = 3000000, gap = '10ms'"));
        let running = folder.start("flakeline run s.toml --out out");
        wait_until("operations are recorded", || {
            folder.read("out/history.jsonl").contains(r#""event":"operation""#)
        });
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

fn a_terminal_gets_progress_and_colour_and_a_pipe_neither() {
    let folder = Folder::new();
    folder.write("s.toml", crate::rates::built_in(&[], "", "operations = 500, gap = '100ms'"));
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
