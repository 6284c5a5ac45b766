//! A machine that really runs out of something. That is the harness's trouble, and never the client's failure.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::json;

use crate::rates::built_in;
use crate::support::{BINARY, Folder, Ran, marker, wait_until};

crate::tests! {
    the_descriptor_limit_is_raised_and_checked_before_the_run: [],
    descriptors_that_run_out_midway_give_exit_4: [SANDBOX],
    ports_that_run_out_give_exit_4: [SANDBOX, IP, PYTHON],
    a_full_disk_gives_exit_4_and_keeps_what_was_written: [SANDBOX],
    a_clients_shortage_is_its_failure_only_if_the_scenario_says_so: [],
    memory_that_runs_out_gives_exit_4: [DOCKER],
    time_outs_of_a_starved_harness_are_left_out: [SANDBOX] Sleeps,
    packets_that_the_kernel_drops_are_owned_up_to: [SANDBOX, PYTHON],
}

#[track_caller]
fn blames_nobody(ran: Ran, words: &str) {
    let ran = ran.exits(4).says(words);
    assert_eq!((ran.count("failures"), &ran.report["verdict"]), (0, &json!("inconclusive")), "{ran}");
}

fn the_descriptor_limit_is_raised_and_checked_before_the_run() {
    let folder = Folder::new();
    folder.write("s.toml", built_in(&[], "", "operations = 300, concurrency = 100"));
    let ran = folder.call("prlimit --nofile=40:1000 flakeline run s.toml --out raised").exits(0);
    assert_eq!([ran.count("operations"), ran.count("failures")], [300, 0]);
    folder.call("prlimit --nofile=100:100 flakeline run s.toml --out out").exits(4).says("ulimit -Hn");
    assert!(!folder.path("out").exists());
}

fn descriptors_that_run_out_midway_give_exit_4() {
    let exec = "hosts = [{ count = 4, serve = 'http' }]\nclient.exec = ['true']\nload.operations = 100000";
    let own = built_in(&[], "pool = false", "operations = 1000000");
    for (scenario, mode) in [(&*own, "sandbox"), (&own, "portable"), (exec, "sandbox")] {
        let folder = Folder::new();
        folder.write("s.toml", scenario);
        let running = folder.start(&format!("flakeline run s.toml --mode {mode} --out out"));
        folder.wait_for_operations("out");
        let few = Rlimit { current: Some(8), maximum: Some(8) };
        prlimit(Some(running.runner()), Resource::Nofile, few).unwrap();
        blames_nobody(running.finish(), "Too many open files");
    }
}

fn ports_that_run_out_give_exit_4() {
    let hoarder = "import json, socket, sys\nkept = []\nfor task in map(json.loads, sys.stdin):\n    \
                   try: kept.append(socket.create_connection((task['host'], task['port']))); error = None\n    \
                   except OSError as caught: error = str(caught)\n    \
                   print(json.dumps(dict(op=task['op'], ok=not error, error=error)), flush=True)";
    for client in ["stack = 'hyper'".to_owned(), format!("worker = {}", json!(["python3", "-c", hoarder]))] {
        let folder = Folder::new();
        folder.write(
            "s.toml",
            format!(
                "hosts = [{{ serve = 'http', takes = '200s' }}]\nload = {{ operations = 200, per_host = 200 }}\n\
                 [client]\n{client}\nworkers = 1\ntimeout = '200s'"
            ),
        );
        let narrow = "ip link set lo up && echo 40000 40049 > /proc/sys/net/ipv4/ip_local_port_range";
        let ran = folder.call(&format!(
            "unshare --map-root-user --net sh -c '{narrow} && exec \"$@\"' - flakeline run s.toml --mode portable --out out"
        ));
        blames_nobody(ran, "ran out of ports");
    }
}

fn a_full_disk_gives_exit_4_and_keeps_what_was_written() {
    let folder = Folder::new();
    folder.write("s.toml", built_in(&[], "", "operations = 1000000"));
    let script = "mkdir small && mount -t tmpfs -o size=256k tmpfs small && \"$0\" run s.toml --out small/out; \
                  code=$?; cp -r small/out kept; exit $code";
    let ran = folder.call(&format!("unshare --map-root-user --mount sh -c '{script}' flakeline"));
    ran.exits(4).says("history.jsonl: No space left on device");
    folder.call("flakeline report kept").exits(3).says("the run is incomplete");
    let report: serde_json::Value = serde_json::from_str(&folder.read("kept/report.json")).unwrap();
    assert!(
        report["variants"][0]["operations"].as_u64() > Some(500) && report["variants"][0]["failures"] == 0
    );
}

fn a_clients_shortage_is_its_failure_only_if_the_scenario_says_so() {
    let run = |command: &str, keys: &str| {
        let client = json!(["sh", "-c", command]);
        Folder::new().run(
            &format!(
                "hosts = [{{ serve = 'echo' }}]\nload.operations = 3\n[client]\nexec = {client}\n{keys}"
            ),
            "",
        )
    };
    blames_nobody(run("cp /bin/sh /dev/full", ""), "ran out of disk space");
    let leak = "ulimit -n 4; paste /dev/null /dev/null /dev/null";
    blames_nobody(run(leak, ""), "ran out of descriptors");
    assert_eq!(run(leak, "classes.leak = 'open files'").count("classes/leak"), 3);
    assert_eq!(run("kill -KILL $$", "classes.shot = 'SIGKILL'").count("classes/shot"), 3);
}

fn memory_that_runs_out_gives_exit_4() {
    let (folder, image) = (Folder::new(), format!("flakeline-test:{}", marker()));
    // An image of this machine's own `tail`, which keeps a line that never ends in memory, and what the two programs load.
    let assemble = format!(
        "cp \"$0\" flakeline && cp \"$(command -v tail)\" . && mkdir tmp && \
         tar -chf image.tar flakeline tail tmp $(ldd flakeline tail | grep -o \"/[^ ]*\" | sort -u) && docker import image.tar {image}"
    );
    folder.call(&format!("sh -c '{assemble}' '{BINARY}'")).exits(0);
    let exec = |flags: &str| {
        folder.call(&format!(
            "docker run --rm --network none --memory 300m --memory-swap 300m {image} \
             /flakeline exec --hosts 1 --operations 1 --timeout 200s --max-failures 0 {flags} -- /tail /dev/zero"
        ))
    };
    let runs = [exec(""), exec("--worker")];
    folder.call(&format!("docker rmi {image}"));
    for ran in runs {
        ran.exits(4).says("ran out of memory").says("SIGKILL").says("intercept mode");
    }
}

fn time_outs_of_a_starved_harness_are_left_out() {
    let folder = Folder::new();
    // The first four are in flight when the harness stops, and past their time-out when it goes on.
    let script = "touch started-{op}; [ {op} -ge 4 ] || sleep 600";
    folder.write(
        "s.toml",
        format!(
            "hosts = [{{ count = 4, serve = 'echo' }}]\nload.operations = 12\ngate.max_failures = 0\nclient = {{ exec = {}, timeout = '4s' }}",
            json!(["sh", "-c", script])
        ),
    );
    let running = folder.start("flakeline run s.toml --out out");
    wait_until("four operations run", || (0..4).all(|op| folder.path(&format!("started-{op}")).exists()));
    let stage = running.runner();
    kill_process(stage, Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_secs(6));
    kill_process(stage, Signal::CONT).unwrap();
    let ran = running.finish().exits(3).says("event loop was starved").says("Left out: 4 operations");
    assert_eq!([ran.count("operations"), ran.count("failures")], [8, 0]);
}

fn packets_that_the_kernel_drops_are_owned_up_to() {
    // From one port, queries all go to the same one of the DNS server's sockets.
    let queries = format!("udp.sendto(b'x', ('{}', 53))", flakeline_faults::address::RESOLVER);
    let syns = "with socket.socket() as tcp: tcp.setblocking(False); tcp.connect_ex(('{address}', 7))";
    for (send, packets) in [(&*queries, "DNS queries"), (syns, "SYNs")] {
        // While the harness is stopped, more arrive than its largest buffer holds.
        let flood = format!(
            "import os, signal, socket\nudp = socket.socket(type=socket.SOCK_DGRAM)\nos.kill(os.getppid(), signal.SIGSTOP)\n\
             for _ in range(40000):\n    {send}\nos.kill(os.getppid(), signal.SIGCONT)\nsocket.getaddrinfo('{{host}}', 7)"
        );
        let scenario = format!(
            "hosts.serve = 'echo'\nfaults.kind = 'blackhole'\nload.operations = 1\nresolver.timeout = '1s'\n\
             client = {{ exec = {}, timeout = '200s' }}",
            json!(["python3", "-c", flood])
        );
        Folder::new().run(&scenario, "").says(&format!("The kernel dropped {packets}"));
    }
}
