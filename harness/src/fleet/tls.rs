//! A certificate authority that lives for one run. Its key never touches the disk.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use flakeline_faults::engine::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};

use super::hosts::Hosts;
use super::service::PerHost;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    host_key: KeyPair,
    hosts: Arc<Hosts>,
    /// Made at each host's first handshake, without HTTP/2 and with it.
    configs: PerHost<[OnceLock<Arc<ServerConfig>>; 2]>,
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

impl Authority {
    pub(super) fn new(hosts: Arc<Hosts>) -> Result<Self> {
        let mut params = params("Flakeline throwaway CA", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self { issuer, host_key: KeyPair::generate()?, hosts, configs: PerHost::default() })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn certificate(&self) -> CertificateDer<'static> {
        self.issuer.der().clone()
    }

    pub(super) fn config(&self, host: &Host, offers_http2: bool) -> Result<Arc<ServerConfig>> {
        let kept = &self.configs.of(host)[usize::from(offers_http2)];
        if let Some(config) = kept.get() {
            return Ok(Arc::clone(config));
        }
        let spec = host.spec();
        let mut names = vec![spec.name.clone()];
        names.extend(spec.vias(false).map(|via| self.hosts.address_via(host.index(), via).ip().to_string()));
        let mut params = params("Flakeline host", names)?;
        params.serial_number = Some((host.index() as u64 + 1).into());
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&self.host_key, &self.issuer)?.der().clone()];
        let key = PrivatePkcs8KeyDer::from(self.host_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        config.alpn_protocols =
            offers_http2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        // Tickets would race with the first response for the bytes that a cut counts.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        Ok(Arc::clone(kept.get_or_init(|| Arc::new(config))))
    }
}
