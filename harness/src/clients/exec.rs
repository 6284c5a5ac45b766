//! One process for each operation.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use super::capture::Capture;
use super::process::Process;
use super::{Launch, Outcome, Surroundings, Target};

pub struct Exec {
    pub surroundings: Rc<Surroundings>,
    pub launch: Launch,
}

impl Exec {
    pub(super) async fn perform(&self, target: Target, deadline: Instant) -> Result<Outcome> {
        let Surroundings { fleet, setting, .. } = &*self.surroundings;
        let values = [
            ("host", fleet.dial_name(target.host).to_owned()),
            ("port", fleet.port(target.host).to_string()),
            ("address", fleet.address(target.host).to_string()),
            ("op", target.op.to_string()),
        ];
        let mut command = self.launch.command(&self.surroundings, &values);
        command
            .stdin(Stdio::null())
            .envs(values.iter().map(|(name, value)| (format!("FLAKELINE_{}", name.to_uppercase()), value)));
        let mut process = Process::spawn(command, self.surroundings.new_tag())?;

        let mut pipes = process
            .child
            .stdout
            .take()
            .zip(process.child.stderr.take())
            .context("the client has no output")?;
        let captures: [Arc<Mutex<Capture>>; 2] = Default::default();
        let follow = async {
            tokio::join!(
                Capture::follow(Arc::clone(&captures[0]), &mut pipes.0),
                Capture::follow(Arc::clone(&captures[1]), &mut pipes.1)
            );
            std::future::pending().await
        };
        let status = tokio::select! {
            status = timeout_at(deadline, process.child.wait()) => status.ok().transpose()?,
            never = follow => never,
        };
        if status.is_none() {
            process.kill_all();
            process.child.wait().await?;
        }
        captures[0].lock().drain(&pipes.0);
        captures[1].lock().drain(&pipes.1);
        // A daemon that the client left, such as an SSH master, must not die of a closed pipe.
        spawn_local(async move {
            tokio::join!(Capture::follow(Arc::default(), pipes.0), Capture::follow(Arc::default(), pipes.1))
        });

        let [output, errors] = captures.map(|capture| capture.lock().text());
        let outcome = judge(&self.surroundings, status, &output, &errors);
        Ok(match &setting.plan.client.expect_output {
            Some(expected) if outcome.class.is_none() && !expected.is_match(&output) => Outcome::failed(
                "wrong_response",
                format!("the output does not match `expect_output`: {output}"),
            ),
            _ => outcome,
        })
    }
}

/// `status` is unset for a process that was killed at its time-out.
pub(super) fn judge(
    surroundings: &Surroundings,
    status: Option<ExitStatus>,
    output: &str,
    errors: &str,
) -> Outcome {
    let said = if errors.is_empty() { output } else { errors };
    let Some(status) = status else { return hung(surroundings, said) };
    if status.success() {
        return surroundings.success(errors);
    }
    if status.signal().is_some() {
        let outcome = surroundings.failure(&format!("{said}\nended by {status}"));
        let is_own = surroundings
            .setting
            .plan
            .client
            .classes
            .iter()
            .any(|(class, _)| Some(class) == outcome.class.as_ref());
        return if is_own { outcome } else { Outcome { class: Some("crashed".to_owned()), ..outcome } };
    }
    if said.is_empty() {
        return surroundings.failure(&format!("no message; {status}"));
    }
    let outcome = surroundings.failure(said);
    match outcome.class.as_deref() {
        Some("other") => {
            Some(surroundings.failure(output)).filter(|other| other.class != outcome.class).unwrap_or(outcome)
        }
        _ => outcome,
    }
}

pub(super) fn hung(surroundings: &Surroundings, said: &str) -> Outcome {
    let timeout = humantime::format_duration(surroundings.setting.plan.client.timeout);
    Outcome::failed("hung", format!("{said}\nkilled after {timeout} with no result"))
}
