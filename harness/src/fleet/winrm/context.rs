//! The security contexts of NTLM and Kerberos, bare or inside SPNEGO. The `sspi` crate does the cryptography.

use std::time::Duration;

use flakeline_scenarios::plan::hosts::{Auth, Winrm};
use picky_asn1::tag::Tag;
use picky_asn1::wrapper::ExplicitContextTag0;
use picky_asn1_der::{Asn1RawDer, from_bytes, to_vec};
use picky_krb::constants::gss_api::ACCEPT_COMPLETE;
use picky_krb::gss_api::{GssApiNegInit, KrbMessage, NegTokenTarg1};
use picky_krb::messages::ApReq;
use sspi::kerberos::ServerProperties;
use sspi::negotiate::ProtocolConfig;
use sspi::ntlm::NtlmConfig;
use sspi::{
    AuthIdentityBuffers, BufferType, CredentialsBuffers, DataRepresentation, EncryptionFlags, KdcResolution,
    Kerberos, KerberosConfig, KerberosServerConfig, Negotiate, NegotiateConfig, NegotiatedProtocol, Ntlm,
    SecurityBuffer, SecurityBufferRef, SecurityStatus, ServerRequestFlags, Sspi, SspiImpl,
};

use super::SERVICE_KEY;
use super::sealing::Sealed;

const NTLM_NEGOTIATE: &[u8] = b"NTLMSSP\0\x01\0\0\0";
const NTLM_AUTHENTICATE: &[u8] = b"NTLMSSP\0\x03\0\0\0";
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// A login that awaits the client's next token.
pub(super) enum Handshake {
    Ntlm(Box<Ntlm>),
    Spnego(Box<Negotiate>),
}

/// The keys of a login that is complete.
pub(super) enum Context {
    Ntlm(Box<Ntlm>),
    Kerberos(Box<Kerberos>),
}

/// Each has the token to send back, which may be empty.
pub(super) enum Progress {
    Continue(Handshake, Vec<u8>),
    Done(Context, Vec<u8>),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Lacks(Auth),
    /// The token is malformed, or its user or password is wrong.
    Denied,
}

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        tracing::debug!("a WinRM login failed: {error}");
        Self::Denied
    }
}

/// Takes the client's next token. One that opens a login needs no `earlier`.
pub(super) fn advance(earlier: Option<Handshake>, token: &[u8], winrm: &Winrm) -> Result<Progress, Refusal> {
    let require = |method| winrm.accepts(method).then_some(()).ok_or(Refusal::Lacks(method));
    let password = AuthIdentityBuffers::from_utf8("", "", &winrm.password);
    let mut progress = if token.starts_with(NTLM_NEGOTIATE) {
        require(Auth::Ntlm)?;
        let mut ntlm = Box::new(Ntlm::new());
        let (_, challenge) = accept(&mut *ntlm, None, &with_usual_flags(token))?;
        Progress::Continue(Handshake::Ntlm(ntlm), challenge)
    } else if let Some(config) = kerberos_config(token) {
        require(Auth::Kerberos)?;
        let mut kerberos =
            Kerberos::new_server_from_config(config.kerberos_config, config.server_properties)?;
        let (_, reply) = accept(&mut kerberos, None, token)?;
        Progress::Done(Context::Kerberos(Box::new(kerberos)), reply)
    } else if let Some(opening) = spnego_opening(token) {
        let ticket = opening.neg_token_init.0.mech_token.0.and_then(|token| kerberos_config(&token.0.0));
        let wanted = if ticket.is_some() { Auth::Kerberos } else { Auth::Ntlm };
        let (method, config): (_, Box<dyn ProtocolConfig>) = match ticket {
            Some(config) if winrm.accepts(Auth::Kerberos) => (Auth::Kerberos, Box::new(config)),
            _ if winrm.accepts(Auth::Ntlm) => (Auth::Ntlm, Box::new(NtlmConfig::default())),
            _ => return Err(Refusal::Lacks(wanted)),
        };
        let config = NegotiateConfig::new(config, Some(method.word().to_owned()), String::new());
        let spnego = Box::new(Negotiate::new_server(config, Vec::new())?);
        negotiate(spnego, password, token).map_err(|denied| require(wanted).err().unwrap_or(denied))?
    } else {
        match earlier.ok_or(Refusal::Denied)? {
            Handshake::Ntlm(ntlm) => Progress::Done(authenticate(ntlm, password, token)?, Vec::new()),
            Handshake::Spnego(spnego) => go_on(spnego, password, token)?,
        }
    };
    if let Progress::Done(context, _) = &mut progress
        && !winrm.has_account(&context.user()?)
    {
        return Err(Refusal::Denied);
    }
    Ok(progress)
}

fn accept<P: Sspi + SspiImpl>(
    package: &mut P,
    mut credentials: P::CredentialsHandle,
    token: &[u8],
) -> sspi::Result<(SecurityStatus, Vec<u8>)> {
    let mut input = [SecurityBuffer::new(token.to_vec(), BufferType::Token)];
    let mut output = [SecurityBuffer::new(Vec::new(), BufferType::Token)];
    let step = package
        .accept_security_context()
        .with_credentials_handle(&mut credentials)
        .with_context_requirements(ServerRequestFlags::empty())
        .with_target_data_representation(DataRepresentation::Native)
        .with_input(&mut input)
        .with_output(&mut output);
    let status = package.accept_security_context_impl(step)?.resolve_to_result()?.status;
    let [output] = output;
    Ok((status, output.buffer))
}

/// Windows overlooks it if a client, such as Go's or curl, leaves out UNICODE, REQUEST_TARGET or NTLM. `sspi` does not.
fn with_usual_flags(token: &[u8]) -> Vec<u8> {
    let mut token = token.to_vec();
    for (byte, flags) in token.iter_mut().skip(NTLM_NEGOTIATE.len()).zip([0x05, 0x02]) {
        *byte |= flags;
    }
    token
}

/// Read as the sequence that it is under its tag, because the crate's reader for that tag panics on any other token.
fn spnego_opening(token: &[u8]) -> Option<GssApiNegInit> {
    let rest = token.strip_prefix(&[Tag::application_constructed(0).inner()])?;
    from_bytes(&[&[Tag::SEQUENCE.inner()], rest].concat()).ok()
}

/// For the service that a Kerberos token's ticket names. Nothing for any other token.
fn kerberos_config(token: &[u8]) -> Option<KerberosServerConfig> {
    let request = KrbMessage::<ApReq>::decode_application_krb_message(token).ok()?.0.krb_msg;
    let properties = ServerProperties::new(&[], None, CLOCK_SKEW, Some(SERVICE_KEY.to_vec().into())).ok()?;
    Some(KerberosServerConfig {
        kerberos_config: KerberosConfig {
            kdc_resolution: KdcResolution::KdcUrl(None),
            client_computer_name: String::new(),
        },
        server_properties: ServerProperties { service_name: request.0.ticket.0.0.sname.0, ..properties },
    })
}

fn authenticate(
    mut ntlm: Box<Ntlm>,
    password: AuthIdentityBuffers,
    token: &[u8],
) -> Result<Context, Refusal> {
    accept(&mut *ntlm, Some(password), token)?;
    ntlm.complete_auth_token(&mut [])?;
    Ok(Context::Ntlm(ntlm))
}

fn negotiate(
    mut spnego: Box<Negotiate>,
    password: AuthIdentityBuffers,
    token: &[u8],
) -> Result<Progress, Refusal> {
    let (status, reply) = accept(&mut *spnego, Some(CredentialsBuffers::AuthIdentity(password)), token)?;
    Ok(match spnego.negotiated_protocol() {
        NegotiatedProtocol::Kerberos(kerberos) if status == SecurityStatus::Ok => {
            Progress::Done(Context::Kerberos(Box::new(kerberos.clone())), reply)
        }
        _ => Progress::Continue(Handshake::Spnego(spnego), reply),
    })
}

/// A later token of SPNEGO.
///
/// `sspi` checks the client's `mechListMIC` only for a user whose name and domain it was told before the first token,
/// and a host here takes any domain. So NTLM's last token goes to it without that field, and the login ends here.
fn go_on(
    mut spnego: Box<Negotiate>,
    password: AuthIdentityBuffers,
    token: &[u8],
) -> Result<Progress, Refusal> {
    let mut theirs: NegTokenTarg1 = from_bytes(token)?;
    let inner = theirs.0.response_token.0.as_ref().map(|token| token.0.0.clone());
    let Some(inner) = inner.filter(|inner| inner.starts_with(NTLM_AUTHENTICATE)) else {
        return negotiate(spnego, password, token);
    };
    let ntlm_of = |spnego: &Negotiate| match spnego.negotiated_protocol() {
        NegotiatedProtocol::Ntlm(ntlm) => Ok(Box::new(ntlm.clone())),
        _ => Err(Refusal::Denied),
    };
    let (context, mut ours) = if theirs.0.mech_list_mic.0.take().is_some() {
        let (_, ours) =
            accept(&mut *spnego, Some(CredentialsBuffers::AuthIdentity(password)), &to_vec(&theirs)?)?;
        let mut context = Context::Ntlm(ntlm_of(&spnego)?);
        // The field took a sequence number and none of the key stream, as a message that is out of sequence does.
        context.unseal(Sealed { signature: vec![0xff; 16], data: Vec::new() });
        (context, from_bytes(&ours)?)
    } else {
        theirs.0.response_token.0 = None;
        (authenticate(ntlm_of(&spnego)?, password, &inner)?, theirs)
    };
    ours.0.neg_result.0 = Some(ExplicitContextTag0::from(Asn1RawDer(ACCEPT_COMPLETE.to_vec())));
    Ok(Progress::Done(context, to_vec(&ours)?))
}

fn seal_with(package: &mut impl Sspi, mut data: Vec<u8>) -> sspi::Result<Sealed> {
    let mut signature = vec![0; package.query_context_sizes()?.security_trailer as usize];
    let mut message = [SecurityBufferRef::token_buf(&mut signature), SecurityBufferRef::data_buf(&mut data)];
    package.encrypt_message(EncryptionFlags::empty(), &mut message)?;
    Ok(Sealed { signature, data })
}

impl Context {
    fn user(&mut self) -> sspi::Result<String> {
        let names = match self {
            Self::Ntlm(ntlm) => ntlm.query_context_names(),
            Self::Kerberos(kerberos) => kerberos.query_context_names(),
        };
        Ok(names?.username.account_name().to_owned())
    }

    /// Nothing unless these keys sealed it, as the next message.
    pub fn unseal(&mut self, Sealed { mut signature, mut data }: Sealed) -> Option<Vec<u8>> {
        // `sspi` panics if a Kerberos token is shorter than its header says (RFC 4121, section 4.2.6.2).
        let is_whole = matches!(signature[..], [_, _, _, _, 0, filler, ..] if signature.len() + data.len() >= 60 + usize::from(filler));
        let mut message =
            [SecurityBufferRef::token_buf(&mut signature), SecurityBufferRef::data_buf(&mut data)];
        match self {
            Self::Ntlm(ntlm) => ntlm.decrypt_message(&mut message).ok()?,
            Self::Kerberos(kerberos) if is_whole => kerberos.decrypt_message(&mut message).ok()?,
            Self::Kerberos(_) => return None,
        };
        let length = message[1].data().len();
        data.truncate(length);
        Some(data)
    }

    pub fn seal(&mut self, data: Vec<u8>) -> sspi::Result<Sealed> {
        match self {
            Self::Ntlm(ntlm) => seal_with(&mut **ntlm, data),
            Self::Kerberos(kerberos) => seal_with(&mut **kerberos, data),
        }
    }
}

#[cfg(test)]
mod tests {
    use sspi::{AuthIdentity, ClientRequestFlags, Credentials, Username};

    use super::*;

    fn host(auth: &[Auth]) -> Winrm {
        Winrm { user: "deploy".into(), password: "right".into(), auth: auth.into(), ..Winrm::default() }
    }

    /// Runs the crate's own client, NTLM inside SPNEGO, and shows `see` each of its tokens.
    fn log_in(
        user: &str,
        password: &str,
        winrm: &Winrm,
        mut see: impl FnMut(&[u8]),
    ) -> Result<(Negotiate, Context), Refusal> {
        let config =
            NegotiateConfig::new(Box::new(NtlmConfig::default()), Some("ntlm".into()), "client".into());
        let mut client = Negotiate::new_client(config)?;
        let identity =
            AuthIdentity { username: Username::parse(user)?, password: password.to_owned().into() };
        let mut credentials = Some(CredentialsBuffers::try_from(Credentials::from(identity))?);
        let mut step = |client: &mut Negotiate, token: Vec<u8>| {
            let mut input = [SecurityBuffer::new(token, BufferType::Token)];
            let mut output = [SecurityBuffer::new(Vec::new(), BufferType::Token)];
            let mut step = client
                .initialize_security_context()
                .with_credentials_handle(&mut credentials)
                .with_context_requirements(ClientRequestFlags::CONFIDENTIALITY)
                .with_target_data_representation(DataRepresentation::Native)
                .with_target_name("HTTP/one.fleet.test")
                .with_input(&mut input)
                .with_output(&mut output);
            client.initialize_security_context_impl(&mut step).unwrap().resolve_to_result().unwrap();
            output[0].buffer.clone()
        };
        let (mut handshake, mut reply) = (None, Vec::new());
        loop {
            let token = step(&mut client, reply);
            see(&token);
            match advance(handshake, &token, winrm)? {
                Progress::Continue(next, token) => (handshake, reply) = (Some(next), token),
                Progress::Done(context, token) => {
                    step(&mut client, token);
                    return Ok((client, context));
                }
            }
        }
    }

    fn sealed_by(client: &mut Negotiate, text: &str) -> Sealed {
        seal_with(client, text.into()).unwrap()
    }

    #[test]
    fn keys_open_only_the_next_message_of_their_own_login() {
        let winrm = host(&Auth::ALL);
        let (mut client, mut context) = log_in("CORP\\Deploy", "right", &winrm, |_| {}).unwrap();
        let (_, mut other) = log_in("deploy@corp.test", "right", &winrm, |_| {}).unwrap();
        assert_eq!(other.unseal(sealed_by(&mut client.clone(), "first")), None);
        assert_eq!(context.unseal(sealed_by(&mut client, "first")), Some("first".into()));
        sealed_by(&mut client, "lost");
        assert_eq!(context.unseal(sealed_by(&mut client, "third")), None);
    }

    #[test]
    fn a_refusal_tells_a_missing_method_from_a_wrong_login() {
        let refusal = |user, password, auth| log_in(user, password, &host(&[auth]), |_| {}).err();
        assert_eq!(refusal("deploy", "wrong", Auth::Ntlm), Some(Refusal::Denied));
        assert_eq!(refusal("other", "right", Auth::Ntlm), Some(Refusal::Denied));
        assert_eq!(refusal("deploy", "right", Auth::Kerberos), Some(Refusal::Lacks(Auth::Ntlm)));
    }

    #[test]
    fn a_damaged_token_causes_no_panic_and_opens_nothing() {
        let (winrm, mut tokens) = (host(&Auth::ALL), Vec::new());
        log_in("deploy", "right", &winrm, |token| tokens.push(token.to_vec())).unwrap();
        for (token, position) in tokens.iter().flat_map(|token| (0..token.len()).map(move |at| (token, at))) {
            let mut changed = token.clone();
            changed[position] ^= 0x81;
            for damaged in [&changed[..], &token[..position]] {
                let Ok(Progress::Continue(begun, _)) = advance(None, &tokens[0], &winrm) else { panic!() };
                if let Ok(Progress::Done(mut context, _)) = advance(Some(begun), damaged, &winrm) {
                    assert_eq!(context.unseal(Sealed { signature: vec![0; 16], data: vec![0] }), None);
                }
            }
        }
    }
}
