//! One process for each operation.

use std::process::Stdio;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use super::{Launch, Outcome, Surroundings, Target};
use crate::os::output::Output;
use crate::os::process::Process;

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

        let mut pipes = process.take_output()?;
        let captures: [Arc<Mutex<Output>>; 2] = Default::default();
        let follow = async {
            tokio::join!(
                Output::follow(Arc::clone(&captures[0]), &mut pipes.0),
                Output::follow(Arc::clone(&captures[1]), &mut pipes.1)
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
            tokio::join!(Output::follow(Arc::default(), pipes.0), Output::follow(Arc::default(), pipes.1))
        });

        let [output, errors] = captures.map(|capture| capture.lock().text());
        let outcome = self.surroundings.judge.exit(status, &output, &errors);
        Ok(match &setting.plan.client.expect_output {
            Some(expected) if outcome.class.is_none() && !expected.is_match(&output) => Outcome::failed(
                "wrong_response",
                format!("the output does not match `expect_output`: {output}"),
            ),
            _ => outcome,
        })
    }
}
