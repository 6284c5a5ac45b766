//! The `hyper` stack: hyper-util's pooled client, inside the harness.

mod connect;

use std::error::Error;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use flakeline_faults::engine::Engine;
use flakeline_reports::history::Event;
use flakeline_scenarios::plan::stacks::Stack;
use http_body_util::{BodyExt, Full};
use hyper::header::RETRY_AFTER;
use hyper::{Method, Request};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::connect::Connector;
use super::interpreter::Interpreter;
use super::{Assignment, Setup};
use crate::fleet::Hosts;
use crate::fleet::content::Content;
use crate::network::Network;
use crate::record::outcome::Outcome;

pub struct BuiltIn {
    hosts: Arc<Hosts>,
    interpreter: Interpreter,
    stack: Stack,
    client: Client<Connector, Full<Bytes>>,
    method: Method,
    /// Ends where the operation's number goes.
    path: String,
    timeout: Option<Duration>,
}

enum Failure {
    Transport(Box<dyn Error + Send + Sync>),
    TimedOut,
    Status { code: u16, retry_after: Option<Duration> },
    WrongBody,
}

impl BuiltIn {
    pub(super) fn new(
        setup: &Setup<'_>,
        stack: &Stack,
        network: &Arc<dyn Network>,
        engine: &Arc<Engine>,
    ) -> Result<Self> {
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            // A request is tiny, and a plain write costs the kernel less than a vectored one.
            .http1_writev(false)
            .http2_only(stack.text("http") == Some("2"));
        stack.duration("pool_idle").inspect(|&idle| _ = builder.pool_idle_timeout(idle));
        if stack.flag("pool") == Some(false) {
            builder.pool_max_idle_per_host(0);
        }
        if let Some(ping) = stack.duration("ping") {
            builder
                .http2_keep_alive_interval(ping)
                .http2_keep_alive_timeout(ping)
                .http2_keep_alive_while_idle(true);
        }
        let path = stack.text("path").unwrap_or("/");
        // Each kept connection would hold 8 KiB for reading an answer that is known to be tiny.
        if !path.starts_with("/bytes/")
            && setup.plan.groups.iter().all(|group| group.server.has_known_bodies())
        {
            builder.http1_read_buf_exact_size(512);
        }
        let versions =
            [("hyper, built into Flakeline".to_owned(), env!("CARGO_PKG_VERSION").to_owned())].into();
        setup.recorder.record(&Event::Client { versions });
        Ok(Self {
            client: builder.build(Connector::new(
                stack,
                setup.fleet.authority.as_deref(),
                Arc::clone(network),
                Arc::clone(engine),
            )?),
            method: stack.text("method").unwrap_or("GET").parse()?,
            path: format!("{path}{}op=", if path.contains('?') { '&' } else { '?' }),
            timeout: stack.duration("timeout"),
            hosts: Arc::clone(&setup.fleet.hosts),
            interpreter: Interpreter::new(setup.plan),
            stack: stack.clone(),
        })
    }

    pub(super) async fn perform(&self, target: Assignment, deadline: Instant) -> Outcome {
        let message = match timeout_at(deadline, self.try_with_retries(target)).await {
            Err(_) => return self.interpreter.hung(""),
            Ok(Ok(())) => return Outcome::default(),
            Ok(Err(Failure::TimedOut)) => "the request timed out".to_owned(),
            Ok(Err(Failure::Status { code, .. })) => format!("HTTP {code}"),
            Ok(Err(Failure::WrongBody)) => {
                return Outcome::failed(
                    "wrong_response",
                    "wrong response: the body is not what the host sent",
                );
            }
            Ok(Err(Failure::Transport(error))) => {
                chain(&*error).map(|cause| cause.to_string()).collect::<Vec<_>>().join(": ")
            }
        };
        self.interpreter.failure(&message)
    }

    async fn try_with_retries(&self, target: Assignment) -> Result<(), Failure> {
        let mut retries = 0;
        loop {
            let tried = match self.timeout {
                Some(limit) => timeout(limit, self.try_once(target)).await.unwrap_or(Err(Failure::TimedOut)),
                None => self.try_once(target).await,
            };
            let Err(failure) = tried else { return Ok(()) };
            let may_retry = self.stack.text("retry") != Some("unprocessed") || failure.was_not_processed();
            if !may_retry || retries >= self.stack.count("retries").unwrap_or(0) {
                return Err(failure);
            }
            retries += 1;
            let asked = if let Failure::Status { retry_after, .. } = failure { retry_after } else { None };
            sleep(asked.max(self.stack.duration("backoff")).unwrap_or_default()).await;
        }
    }

    async fn try_once(&self, target: Assignment) -> Result<(), Failure> {
        let server = &self.hosts.group(target.host).server;
        let scheme = self.stack.text("scheme").unwrap_or(if server.is_tls() { "https" } else { "http" });
        let uri = format!("{scheme}://{}{}{}", self.hosts.authority(target.host), self.path, target.op);
        let body = if [Method::POST, Method::PUT, Method::PATCH].contains(&self.method) {
            Bytes::from_static(b"{}")
        } else {
            Bytes::new()
        };
        let request = Request::builder().method(&self.method).uri(uri).body(Full::new(body))?;
        let mut expected = server.has_known_bodies().then(|| match self.method {
            Method::HEAD => Content::empty(),
            _ => Content::for_path(request.uri().path()),
        });
        let (response, mut body) = self.client.request(request).await?.into_parts();
        let mut is_right = true;
        while let Some(frame) = body.frame().await {
            if let (Some(expected), Some(data)) = (&mut expected, frame?.data_ref()) {
                is_right &= expected.matches(data);
            }
        }
        // The connection goes back to the pool on another task. Without this turn, the host's next operation
        // might or might not find it there, and a seed would not repeat.
        tokio::task::yield_now().await;
        if !response.status.is_success() {
            let seconds =
                response.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
            return Err(Failure::Status {
                code: response.status.as_u16(),
                retry_after: seconds.map(|seconds| Duration::from_secs(seconds.into())),
            });
        }
        if is_right && expected.is_none_or(|expected| expected.is_spent()) {
            Ok(())
        } else {
            Err(Failure::WrongBody)
        }
    }
}

impl<E: Error + Send + Sync + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Transport(Box::new(error))
    }
}

impl Failure {
    /// Whether the server is known not to have acted, so that even a POST is safe to send again.
    fn was_not_processed(&self) -> bool {
        let Self::Transport(error) = self else {
            return matches!(self, Self::Status { code: 429 | 503, .. });
        };
        chain(&**error).any(|cause| {
            let is_refused = |error: &h2::Error| {
                error.is_remote()
                    && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
            };
            cause.downcast_ref().is_some_and(legacy::Error::is_connect)
                || cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
                || cause.downcast_ref().is_some_and(is_refused)
        })
    }
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
