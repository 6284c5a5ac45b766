//! The tasks that run under `async`.

use std::collections::VecDeque;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::fleet::modules::files::Files;
use crate::fleet::modules::{ModuleCall, failed};

const MOST_JOBS: usize = 1024;

#[derive(Default)]
pub(super) struct Jobs {
    jobs: VecDeque<Job>,
    started: u64,
}

struct Job {
    id: String,
    result: Value,
    ends: Instant,
    /// Removed when the job has ended.
    folder: Option<String>,
}

/// What Ansible tells its `async_wrapper`.
#[derive(Debug, PartialEq)]
pub struct Order {
    pub id: String,
    pub limit: std::time::Duration,
    /// The temporary folder, if the wrapper is to remove it.
    pub folder: Option<String>,
}

impl Jobs {
    /// Gives the wrapper's result.
    pub fn start(
        &mut self,
        order: Order,
        result: &str,
        ends: Option<Instant>,
        home: &str,
        files: &mut Files,
    ) -> Value {
        let deadline = Instant::now() + order.limit;
        let (ends, result) = match ends.filter(|ends| *ends <= deadline) {
            Some(ends) => {
                let result = serde_json::from_str(result).ok().filter(Value::is_object);
                (ends, result.unwrap_or_else(|| failed("the module's output is no JSON object")))
            }
            None => (deadline, failed("Timeout exceeded")),
        };
        // The real wrapper adds its process id, so a repeated start is a job of its own.
        self.started += 1;
        let id = format!("{}.{}", order.id, self.started);
        let started = json!({
            "failed": false, "started": true, "finished": false, "ansible_job_id": id,
            "results_file": format!("{home}/.ansible_async/{id}"),
            "_ansible_suppress_tmpdir_delete": order.folder.is_some(),
        });
        if self.jobs.len() == MOST_JOBS {
            self.jobs.pop_front();
        }
        self.sweep(files);
        self.jobs.push_back(Job { id, result, ends, folder: order.folder });
        started
    }

    /// The module `async_status`.
    pub fn status(&mut self, call: &ModuleCall, files: &mut Files) -> Value {
        self.sweep(files);
        let id = call.text(&["jid"]).unwrap_or_default();
        let (mut result, finished) = match self.jobs.iter().position(|job| job.id == id) {
            None => (failed("could not find job"), true),
            Some(position) if call.text(&["mode"]) == Some("cleanup") => {
                self.jobs.remove(position);
                return json!({"ansible_job_id": id});
            }
            Some(position) if Instant::now() < self.jobs[position].ends => (json!({}), false),
            Some(position) => (self.jobs[position].result.clone(), true),
        };
        (result["ansible_job_id"], result["started"], result["finished"]) =
            (json!(id), json!(true), json!(finished));
        result
    }

    fn sweep(&mut self, files: &mut Files) {
        let now = Instant::now();
        for folder in self.jobs.iter_mut().filter(|job| job.ends <= now).filter_map(|job| job.folder.take()) {
            files.remove(&folder);
        }
    }
}
