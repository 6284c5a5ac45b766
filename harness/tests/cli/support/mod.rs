//! Runs the binary in a folder of its own and reads what it leaves.

pub mod needs;
pub mod schedule;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_flakeline");
const DEADLINE: Duration = Duration::from_secs(300);

pub fn client(name: &str) -> String {
    format!("{}/tests/clients/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Folder {
    root: tempfile::TempDir,
    commands: AtomicU32,
    /// Comes before each line that runs the binary.
    wrapper: &'static str,
}

impl Folder {
    pub fn new() -> Self {
        // The space and the accent put every test through an awkward path.
        let root = tempfile::Builder::new().prefix("flakeline tést ").tempdir().unwrap();
        Self { root, commands: AtomicU32::new(0), wrapper: "" }
    }

    /// Here the binary runs in an empty network of its own, with no capability, and can make no namespace.
    pub fn unprivileged() -> Self {
        let wrapper = "unshare --map-root-user --net sh -c 'ip link set lo up && echo 0 > /proc/sys/user/max_user_namespaces \
                       && exec setpriv --bounding-set=-all \"$@\"' - ";
        Self { wrapper, ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// `line` is split as a shell would. `flakeline` stands for the binary.
    pub fn command(&self, line: &str) -> Command {
        let wrapper = if line.split(' ').any(|word| word == "flakeline") { self.wrapper } else { "" };
        let words: Vec<_> = shlex::split(&format!("{wrapper}{line}"))
            .unwrap()
            .into_iter()
            .map(|word| if word == "flakeline" { BINARY.to_owned() } else { word })
            .collect();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.root.path()).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, mut command: Command) -> Running {
        let logs = self.path(&format!(".command-{}", self.commands.fetch_add(1, Relaxed)));
        let file = |extension| fs::File::create(logs.with_extension(extension)).unwrap();
        let words: Vec<_> = command.get_args().collect();
        let out =
            words.iter().position(|word| *word == "--out").map(|at| self.root.path().join(words[at + 1]));
        Running { child: command.stdout(file("out")).stderr(file("err")).spawn().unwrap(), logs, out }
    }

    pub fn start(&self, line: &str) -> Running {
        self.spawn(self.command(line))
    }

    pub fn call(&self, line: &str) -> Ran {
        self.start(line).finish()
    }

    pub fn wait_for_operations(&self, out: &str) {
        wait_until("operations are recorded", || {
            self.read(&format!("{out}/history.jsonl")).contains(r#""event":"operation""#)
        });
    }

    /// Runs a scenario with seed 1 and saves the run, unless `flags` say otherwise.
    pub fn run(&self, scenario: &str, flags: &str) -> Ran {
        let number = self.commands.load(Relaxed);
        self.write(&format!("scenario-{number}.toml"), scenario);
        let seed = if flags.contains("--seed") { "" } else { "--seed 1" };
        let out = if flags.contains("--out") { String::new() } else { format!("--out out-{number}") };
        self.call(&format!("flakeline run scenario-{number}.toml {seed} {out} {flags}"))
    }

    /// Runs `script` under `probe.py` as the only operation, and gives what it saw. `hosts` holds keys of
    /// `[[hosts]]`, and `rest` more tables.
    pub fn probe(&self, hosts: &str, rest: &str, script: &str) -> (Value, Ran) {
        let indent = script
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(|line| line.len() - line.trim_start().len())
            .min()
            .unwrap();
        let script: Vec<_> = script.lines().map(|line| line.get(indent..).unwrap_or_default()).collect();
        let exec = json!(["python3", client("probe.py"), script.join("\n")]);
        let _ = fs::remove_file(self.path("seen.jsonl"));
        let scenario = format!(
            "{rest}\n[[hosts]]\nname = 'one.fleet.test'\n{hosts}\n[client]\nexec = {exec}\ntimeout = '200s'\n[load]\noperations = 1"
        );
        let ran = self.run(&scenario, "");
        (
            serde_json::from_str(&self.read("seen.jsonl"))
                .unwrap_or_else(|_| panic!("the probe did not finish\n{ran}")),
            ran,
        )
    }
}

/// A `faults` list from the insides of inline tables.
pub fn faults(rules: &[&str]) -> String {
    format!(
        "faults = [{}]\n",
        rules.iter().map(|keys| format!("{{ {keys} }}")).collect::<Vec<_>>().join(", ")
    )
}

/// What `script` sees of an echo host under `rules`.
pub fn symptoms(rules: &[&str], script: &str) -> Value {
    Folder::new().probe("serve = 'echo'", &faults(rules), script).0
}

pub struct Running {
    child: Child,
    logs: PathBuf,
    out: Option<PathBuf>,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The process that runs the fleet and the load, below the supervisor and the init process.
    pub fn runner(&self) -> Pid {
        let first_child = |parent: i32| {
            let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
            children.split(' ').next().unwrap().parse().unwrap()
        };
        Pid::from_raw((0..3).fold(self.child.id() as i32, |parent, _| first_child(parent))).unwrap()
    }

    /// Its standard error so far.
    pub fn logged(&self) -> String {
        fs::read_to_string(self.logs.with_extension("err")).unwrap_or_default()
    }

    pub fn finish(mut self) -> Ran {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        let log = |extension| {
            String::from_utf8_lossy(&fs::read(self.logs.with_extension(extension)).unwrap()).into_owned()
        };
        let saved = |name| {
            self.out.as_ref().and_then(|out| fs::read_to_string(out.join(name)).ok()).unwrap_or_default()
        };
        Ran {
            code: self.child.wait().unwrap().code().unwrap_or(-1),
            stdout: log("out"),
            stderr: log("err"),
            report: serde_json::from_str(&saved("report.json")).unwrap_or_default(),
            history: saved("history.jsonl"),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub report: Value,
    pub history: String,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code}, got {self}");
        self
    }

    /// Line breaks and runs of spaces count as one space.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let said =
            format!("{} {}", self.stdout, self.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(said.contains(words), "expected `{words}` in {self}");
        self
    }

    /// The report of the first variant.
    pub fn first(&self) -> &Value {
        &self.report["variants"][0]
    }

    #[track_caller]
    pub fn count(&self, key: &str) -> u64 {
        self.first()
            .pointer(&format!("/{key}"))
            .and_then(Value::as_u64)
            .unwrap_or_else(|| panic!("no {key} in {self}"))
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let lines = self.history.lines().filter(|line| line.starts_with(&format!("{{\"event\":\"{kind}\"")));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each failed operation with its class and causes, in order.
    pub fn failures(&self) -> Vec<(u64, Value, Value)> {
        let failed = self.events("operation").into_iter().filter(|op| op["ok"] == false);
        let mut failures: Vec<_> = failed
            .map(|op| (op["op"].as_u64().unwrap(), op["class"].clone(), op["causes"].clone()))
            .collect();
        failures.sort_by_key(|failure| failure.0);
        failures
    }
}

/// How many processes have `marker` in their command line.
pub fn processes_with(marker: &str) -> usize {
    let has_marker = |folder: &Path| {
        fs::read(folder.join("cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(marker))
    };
    fs::read_dir("/proc").unwrap().flatten().filter(|entry| has_marker(&entry.path())).count()
}

/// A long time for `sleep` that no other test uses.
pub fn marker() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    format!("600.{:07}{:03}", std::process::id(), MADE.fetch_add(1, Relaxed))
}
