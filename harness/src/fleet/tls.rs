//! A certificate authority that lives for one run. Its key never touches the disk.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use flakeline_faults::engine::Host;
use flakeline_faults::kinds::{CertificateProblem, Point, Protocol};
use flakeline_faults::relay::Link;
use flakeline_faults::symptom::Symptom;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, SanType,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::io::InspectReader;

use super::hosts::Hosts;
use super::service::PerHost;

/// The protocols that a host offers by ALPN, the best first.
pub(super) type Offer = &'static [&'static [u8]];
pub(super) const HTTP1: Offer = &[b"http/1.1"];
pub(super) const HTTP2: Offer = &[b"h2", b"http/1.1"];

/// No host can have it (RFC 2606).
const WRONG_NAME: &str = "another-host.invalid";

type Issuer = CertifiedIssuer<'static, KeyPair>;
type Configs = HashMap<(Offer, Option<CertificateProblem>), Arc<ServerConfig>>;

pub struct Authority {
    issuer: Issuer,
    host_key: KeyPair,
    hosts: Arc<Hosts>,
    /// Each is made at the first handshake that needs it.
    configs: PerHost<Mutex<Configs>>,
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, which a throwaway CA on loopback does not need"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(90);
    Ok(params)
}

fn issuer(name: &str) -> Result<Issuer> {
    let mut params = params(name, Vec::new())?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

impl Authority {
    pub(super) fn new(hosts: Arc<Hosts>) -> Result<Self> {
        let issuer = issuer("Flakeline throwaway CA")?;
        Ok(Self { issuer, host_key: KeyPair::generate()?, hosts, configs: PerHost::default() })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn certificate(&self) -> CertificateDer<'static> {
        self.issuer.der().clone()
    }

    /// Answers a client's handshake with its host's certificate, or with the bad one that a rule has drawn.
    pub(super) async fn accept<S: AsyncRead + AsyncWrite + Send + Unpin>(
        &self,
        link: &Link,
        stream: S,
        offer: Offer,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<S>> {
        let hello = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let problem = match link.protocol_fault(Point::Tls, |_| true) {
            Some(Protocol::Certificate(problem)) => Some(problem),
            _ => None,
        };
        let stream = hello.into_stream(self.config(link.host(), offer, problem)?).await?;
        // Some clients check the name after the handshake, so only their data shows that they took the certificate.
        let mut in_doubt = problem.map(|_| link.host().clone());
        Ok(InspectReader::new(stream, move |data: &[u8]| {
            in_doubt
                .take_if(|_| !data.is_empty())
                .inspect(|host| host.latest().disregard(Symptom::BadCertificate));
        }))
    }

    fn config(
        &self,
        host: &Host,
        offer: Offer,
        problem: Option<CertificateProblem>,
    ) -> Result<Arc<ServerConfig>> {
        let configs = self.configs.of(host);
        if let Some(config) = configs.lock().get(&(offer, problem)) {
            return Ok(Arc::clone(config));
        }
        let key = PrivatePkcs8KeyDer::from(self.host_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![self.issue(host, problem)?], key.into())?;
        config.alpn_protocols = offer.iter().map(|protocol| protocol.to_vec()).collect();
        // Tickets would race with the first response for the bytes that a cut counts.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        Ok(Arc::clone(configs.lock().entry((offer, problem)).or_insert(Arc::new(config))))
    }

    fn issue(&self, host: &Host, problem: Option<CertificateProblem>) -> Result<CertificateDer<'static>> {
        let spec = host.spec();
        let mut names = vec![spec.name.clone()];
        names.extend(spec.vias(false).map(|via| self.hosts.address_via(host.index(), via).ip().to_string()));
        let mut params = params("Flakeline host", names)?;
        // Some clients refuse two certificates of one issuer with the same serial number.
        let version = problem.map_or(0, |problem| problem as u64 + 1);
        params.serial_number = Some(((version << 32) + host.index() as u64 + 1).into());
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (now, mut stranger) = (OffsetDateTime::now_utc(), None);
        match problem {
            None => {}
            Some(CertificateProblem::Expired) => params.not_after = now - Duration::hours(1),
            Some(CertificateProblem::NotYetValid) => params.not_before = now + Duration::days(30),
            Some(CertificateProblem::WrongName) => {
                params.subject_alt_names = vec![SanType::DnsName(WRONG_NAME.try_into()?)];
            }
            Some(CertificateProblem::UnknownAuthority) => stranger = Some(issuer("Flakeline untrusted CA")?),
        }
        Ok(params.signed_by(&self.host_key, stranger.as_ref().unwrap_or(&self.issuer))?.der().clone())
    }
}
