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

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    host_key: KeyPair,
    is_portable: bool,
    /// Made at each host's first handshake.
    configs: Vec<OnceLock<Arc<ServerConfig>>>,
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
    pub(super) fn new(hosts: usize, is_portable: bool) -> Result<Self> {
        let mut params = params("Flakeline throwaway CA", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self {
            issuer,
            host_key: KeyPair::generate()?,
            is_portable,
            configs: vec![OnceLock::new(); hosts],
        })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn certificate(&self) -> CertificateDer<'static> {
        self.issuer.der().clone()
    }

    pub(super) fn config(&self, host: &Host, offers_http2: bool) -> Result<Arc<ServerConfig>> {
        if let Some(config) = self.configs[host.index()].get() {
            return Ok(Arc::clone(config));
        }
        let spec = host.spec();
        let mut names = vec![spec.name.clone()];
        match self.is_portable {
            true => names.push("127.0.0.1".to_owned()),
            false => names.extend(spec.vias(false).map(|via| via.of_host(host.index()).to_string())),
        }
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
        Ok(Arc::clone(self.configs[host.index()].get_or_init(|| Arc::new(config))))
    }
}
