//! One process for each operation.

use std::process::Stdio;

use std::sync::Arc;

use anyhow::Result;
use regex::Regex;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use super::interpreter::Interpreter;
use super::launcher::Program;
use super::{Assignment, Setup};
use crate::fleet::Hosts;
use crate::os::output::Output;
use crate::record::outcome::Outcome;
use crate::record::recorder::Recorder;

pub struct Exec {
    program: Program,
    hosts: Arc<Hosts>,
    interpreter: Interpreter,
    recorder: Arc<Recorder>,
    expect_output: Option<Regex>,
    shows_output: bool,
}

impl Exec {
    pub(super) fn new(setup: &Setup<'_>, program: Program) -> Self {
        let (hosts, expect_output) =
            (Arc::clone(&setup.fleet.hosts), setup.plan.client.expect_output.clone());
        let shows_output = setup.plan.client.shows_output();
        Self {
            program,
            hosts,
            interpreter: Interpreter::new(setup.plan),
            recorder: Arc::clone(setup.recorder),
            expect_output,
            shows_output,
        }
    }

    pub(super) async fn perform(&self, target: Assignment, deadline: Instant) -> Result<Outcome> {
        let address = self.hosts.address(target.host);
        let values = [
            ("host", self.hosts.dial_name(target.host).to_owned()),
            ("port", address.port().to_string()),
            ("address", address.ip().to_string()),
            ("op", target.op.to_string()),
        ];
        let mut process = self.program.spawn(&values, Stdio::null())?;
        let mut pipes = process.take_output()?;
        let captures = Output::pair(self.shows_output);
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
        self.recorder.output(&[&errors, &output]);
        let outcome = self.interpreter.exit(status, &output, &errors);
        Ok(match &self.expect_output {
            Some(expected) if outcome.class.is_none() && !expected.is_match(&output) => Outcome::failed(
                "wrong_response",
                format!("the output does not match `expect_output`: {output}"),
            ),
            _ => outcome,
        })
    }
}
