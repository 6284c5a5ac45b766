//! The modules of `ansible.windows`, as a host with nothing special on it would answer them.

mod facts;
pub mod paths;
mod storage;

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::files::Files;
use super::{ModuleCall, Output, Platform, failed, unchanged};

/// The host forgets the oldest beyond these.
const MOST_JOBS: usize = 1000;
const MOST_SERVICES: usize = 1000;

/// One host.
#[derive(Default)]
pub struct Machine {
    pub files: Files,
    pub reboots: u64,
    /// By their names in lower case: the state and the start mode.
    services: BTreeMap<String, (String, String)>,
    jobs: VecDeque<Job>,
}

/// A module that runs with `async`.
pub struct Job {
    pub id: String,
    /// What the module prints.
    pub result: String,
    /// Unset if it never ends.
    pub ends: Option<Instant>,
    /// When Ansible's watchdog stops it.
    pub deadline: Instant,
}

pub struct Windows<'a> {
    pub machine: &'a mut Machine,
    pub name: &'a str,
    pub user: &'a str,
}

impl Machine {
    /// Gives what the client is told meanwhile.
    pub fn start_job(&mut self, job: Job) -> Value {
        let mut started = job.status(Value::Null);
        started["_ansible_suppress_tmpdir_delete"] = true.into();
        if self.jobs.len() == MOST_JOBS {
            self.jobs.pop_front();
        }
        self.jobs.push_back(job);
        started
    }

    fn job_status(&mut self, call: &ModuleCall) -> Value {
        let id = call.text(&["jid"]).unwrap_or_default();
        let Some(position) = self.jobs.iter().position(|job| job.id == id) else {
            return json!({"failed": true, "msg": "could not find job", "ansible_job_id": id, "started": 1, "finished": 1});
        };
        let (job, now) = (&self.jobs[position], Instant::now());
        if call.text(&["mode"]) == Some("cleanup") {
            let erased = json!({"ansible_job_id": id, "erased": job.file()});
            self.jobs.remove(position);
            return erased;
        }
        job.status(match job.ends {
            Some(ends) if ends <= now.min(job.deadline) => (serde_json::from_str(&job.result)
                .map(Value::Object))
            .unwrap_or_else(|_| failed(format!("failed to parse module output: {}", job.result))),
            _ if job.deadline <= now => {
                failed("failure during async watchdog: timed out waiting for module completion")
            }
            _ => Value::Null,
        })
    }

    /// Any service is there and running until a module says otherwise.
    fn service(&mut self, call: &ModuleCall) -> Value {
        let name = call.text(&["name"]).unwrap_or_default();
        let old =
            self.services.get(&name.to_lowercase()).cloned().unwrap_or(("running".into(), "auto".into()));
        let state = match call.text(&["state"]) {
            Some("started" | "restarted") => "running",
            None if old.0 == "absent" && call.text(&["path"]).is_some() => "stopped",
            other => other.unwrap_or(&old.0),
        };
        let new = (state.to_owned(), call.text(&["start_mode"]).unwrap_or(&old.1).to_owned());
        let changed = new != old || call.text(&["state"]) == Some("restarted");
        let result = match state {
            "absent" => json!({"changed": changed, "exists": false}),
            _ => json!({
                "changed": changed, "exists": true, "name": name, "state": new.0, "start_mode": new.1,
                "display_name": call.text(&["display_name"]).unwrap_or(name),
                "description": call.text(&["description"]).unwrap_or_default(),
                "path": call.text(&["path"]).unwrap_or(r"C:\Windows\System32\svchost.exe"),
                "username": call.text(&["username"]).unwrap_or("LocalSystem"),
                "desktop_interact": false, "can_pause_and_continue": false, "dependencies": [], "depended_by": [],
            }),
        };
        if !call.is_check {
            if self.services.len() == MOST_SERVICES {
                self.services.pop_first();
            }
            self.services.insert(name.to_lowercase(), new);
        }
        result
    }

    fn command(&self, call: &ModuleCall, printed: &Output) -> Value {
        let words = || call.arguments.get("argv")?.as_array();
        let joined =
            words().map(|words| words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "));
        let line = call.text(&["_raw_params", "cmd"]).or(joined.as_deref()).unwrap_or_default();
        if let Some(reason) = self.reason_to_skip(call) {
            return json!({"changed": false, "skipped": true, "msg": reason, "cmd": line, "rc": 0});
        }
        let now = facts::now().replace('T', " ").replace('Z', ".000000");
        let mut result = json!({
            "changed": true, "cmd": line, "rc": printed.exit, "stdout": printed.stdout, "stderr": printed.stderr,
            "start": now, "end": now, "delta": "0:00:00.000000",
        });
        if printed.exit != 0 {
            (result["failed"], result["msg"]) = (true.into(), "non-zero return code".into());
        }
        result
    }

    fn reason_to_skip(&self, call: &ModuleCall) -> Option<String> {
        let given = |name, exists| call.text(&[name]).filter(|path| self.has(path) == exists);
        (given("creates", true).map(|path| format!("skipped, since {path} exists")))
            .or(given("removes", false).map(|path| format!("skipped, since {path} does not exist")))
            .or(call.is_check.then(|| "remote module does not support check mode".to_owned()))
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.stat(&paths::key(path)).is_some() || paths::is_standard_folder(path)
    }
}

impl Job {
    fn file(&self) -> String {
        format!(r"{}\.ansible_async\{}", paths::PROFILE, self.id)
    }

    /// `result` is null while the module runs.
    fn status(&self, mut result: Value) -> Value {
        let is_finished = !result.is_null();
        (result["started"], result["finished"]) = (1.into(), u8::from(is_finished).into());
        (result["ansible_job_id"], result["results_file"]) = (self.id.as_str().into(), self.file().into());
        result
    }
}

impl Platform for Windows<'_> {
    fn skips(&self, call: &ModuleCall) -> bool {
        call.runs_command() && self.machine.reason_to_skip(call).is_some()
    }

    fn perform(&mut self, call: &ModuleCall, printed: &Output) -> Value {
        let machine = &mut *self.machine;
        match call.short_name().trim_start_matches("win_") {
            "setup" => json!({"changed": false, "ansible_facts": facts::of(self.name, self.user)}),
            "ping" => match call.text(&["data"]).unwrap_or("pong") {
                "crash" => failed("Unhandled exception while executing module: boom"),
                data => json!({"changed": false, "ping": data}),
            },
            "command" | "shell" => machine.command(call, printed),
            "service" => machine.service(call),
            "async_status" => machine.job_status(call),
            "stat" => storage::stat(&machine.files, call),
            "file" => storage::file(&mut machine.files, call),
            "copy" => storage::copy(&mut machine.files, call),
            "slurp" => storage::slurp(&machine.files, call, self.name),
            "tempfile" => storage::temporary(&mut machine.files, call),
            "find" => json!({"changed": false, "examined": 0, "matched": 0, "files": []}),
            "reg_stat" => json!({"changed": false, "exists": false}),
            "service_info" => json!({"changed": false, "exists": false, "services": []}),
            "powershell" => json!({
                "changed": true, "result": {}, "host_out": "", "host_err": "",
                "output": [], "error": [], "warning": [], "verbose": [], "debug": [], "information": [],
            }),
            "reboot" => {
                machine.reboots += 1;
                json!({"rc": 0, "stdout": "", "stderr": ""})
            }
            // Its action polls until the search for updates has ended.
            "updates" if call.text(&["_operation"]) == Some("poll") => json!({"output": [
                {"task": "exit", "result": {"changed": false, "failed": false, "reboot_required": false}},
            ]}),
            "updates" | "feature" | "optional_feature" | "package" | "hostname" => {
                json!({"changed": false, "rc": 0, "reboot_required": false})
            }
            _ => unchanged(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    pub(super) fn perform(machine: &mut Machine, module: &str, mut arguments: Value) -> Value {
        arguments["_ansible_module_name"] = format!("ansible.windows.{module}").into();
        let call = ModuleCall::new(serde_json::from_value(arguments).unwrap()).unwrap();
        Windows { machine, name: "fs1.corp.test", user: "me" }.perform(&call, &Output::success("out"))
    }

    #[test]
    fn a_service_changes_once_unless_it_is_restarted_or_only_checked() {
        let machine = &mut Machine::default();
        let calls = [
            ("stopped", true),
            ("stopped", false),
            ("stopped", false),
            ("restarted", false),
            ("restarted", false),
        ];
        let changes = calls.map(|(state, is_check)| {
            let arguments = json!({"name": "Spooler", "state": state, "_ansible_check_mode": is_check});
            perform(machine, "win_service", arguments)["changed"].take()
        });
        assert_eq!(changes, [true, true, false, true, true]);
    }

    #[test]
    fn a_command_heeds_creates() {
        let (machine, arguments) =
            (&mut Machine::default(), json!({"argv": ["a", "b"], "creates": r"C:\Done"}));
        let first = perform(machine, "win_command", arguments.clone());
        assert_eq!([&first["cmd"], &first["stdout"]], ["a b", "out"]);
        perform(machine, "win_file", json!({"path": "c:/done", "state": "touch"}));
        assert_eq!(perform(machine, "win_command", arguments)["skipped"], true);
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_runs_until_it_ends_or_its_time_is_up() {
        let (machine, at) =
            (&mut Machine::default(), |seconds| Instant::now() + Duration::from_secs(seconds));
        for (id, ends) in [("quick", at(2)), ("slow", at(6))] {
            machine.start_job(Job {
                id: id.into(),
                result: r#"{"rc": 0}"#.into(),
                ends: Some(ends),
                deadline: at(5),
            });
        }
        let mut status = |id, mode| perform(machine, "async_status", json!({"jid": id, "mode": mode}));
        assert_eq!(status("quick", "status")["finished"], 0);
        tokio::time::advance(Duration::from_secs(7)).await;
        assert_eq!([&status("quick", "status")["rc"], &status("quick", "status")["finished"]], [0, 1]);
        assert_eq!(status("slow", "status")["failed"], true);
        status("quick", "cleanup");
        assert_eq!(status("quick", "status")["msg"], "could not find job");
    }
}
