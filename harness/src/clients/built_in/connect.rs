//! How the built-in client opens a connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use flakeline_faults::engine::Engine;
use flakeline_scenarios::plan::stacks::Stack;
use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower_service::Service;

use crate::fleet::tls::{self, Authority};
use crate::network::Network;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[derive(Clone)]
pub(super) struct Connector {
    network: Arc<dyn Network>,
    engine: Arc<Engine>,
    tcp: HttpConnector,
    tls: TlsConnector,
}

impl Connector {
    pub fn new(
        stack: &Stack,
        authority: Option<&Authority>,
        network: Arc<dyn Network>,
        engine: Arc<Engine>,
    ) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(stack.duration("connect_timeout"));
        tcp.set_keepalive(stack.duration("keepalive"));
        tcp.set_keepalive_interval(stack.duration("keepalive"));
        let mut roots = RootCertStore::empty();
        authority.iter().try_for_each(|authority| roots.add(authority.certificate()))?;
        let mut tls = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.alpn_protocols =
            vec![if stack.text("http") == Some("2") { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
        Ok(Self { network, engine, tcp, tls: Arc::new(tls).into() })
    }

    async fn connect(mut self, uri: Uri) -> Result<TokioIo<Box<dyn Stream>>, Error> {
        let name = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream = self.tcp.call(self.route(name, &uri).await?).await?.into_inner();
        if uri.scheme_str() != Some("https") {
            return Ok(TokioIo::new(Box::new(stream)));
        }
        let stream = self.tls.connect(name.to_owned().try_into()?, stream).await;
        Ok(TokioIo::new(Box::new(
            stream.map_err(|error| io::Error::other(format!("TLS handshake: {error}")))?,
        )))
    }

    async fn route(&self, name: &str, uri: &Uri) -> Result<Uri, Error> {
        let host = self.engine.host_named(name);
        Ok(match host.as_ref().and_then(|host| self.network.redirect(host)) {
            Some(redirected) => format!("http://{}", redirected.await?).parse()?,
            None => uri.clone(),
        })
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Stream>>;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}
