//! Who one connection belongs to. Basic proves that with each request. NTLM and Kerberos prove it once, and their keys
//! last as long as the connection. The statuses are those that Windows gives.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flakeline_faults::engine::Host;
use flakeline_faults::symptom::Symptom;
use flakeline_scenarios::plan::hosts::{Auth, Winrm};
use hyper::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Response, StatusCode};
use parking_lot::Mutex;

use super::bare;
use super::context::{self, Context, Handshake, Progress, Refusal};
use super::sealing::{self, Sealing};
use crate::record::ledger::Ledger;

/// What a client sends in place of credentials when it has a certificate.
const CERTIFICATE: &str = "/secprofile/https/mutual";

pub(super) struct Login<'a> {
    winrm: &'a Winrm,
    ledger: &'a Ledger,
    host: &'a Host,
    is_tls: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    handshake: Option<Handshake>,
    context: Option<Context>,
}

pub(super) enum Outcome {
    /// The request held nothing for the service, or may not get to it.
    Answered(Response<Bytes>),
    Admitted(Vec<u8>, Pass),
}

/// What the response to an admitted request must have.
#[derive(Default)]
pub(super) struct Pass {
    /// The login's last token.
    token: Option<HeaderValue>,
    sealing: Option<Sealing>,
}

/// The remark for a client that tried `method`. Its own words would blame the password.
pub fn lacks(winrm: &Winrm, method: &str) -> String {
    let accepted: Vec<_> = winrm.auth.iter().map(|method| method.word()).collect();
    format!(
        "A client tried to log in by {method}, a method that the host lacks: its `auth` has only {}. The password is \
         not at fault.",
        accepted.join(" and ")
    )
}

fn closing(mut response: Response<Bytes>) -> Response<Bytes> {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

fn with_token(mut response: Response<Bytes>, token: Option<HeaderValue>) -> Response<Bytes> {
    response.headers_mut().extend(token.map(|token| (WWW_AUTHENTICATE, token)));
    response
}

impl<'a> Login<'a> {
    pub fn new(winrm: &'a Winrm, ledger: &'a Ledger, host: &'a Host, is_tls: bool) -> Self {
        Self { winrm, ledger, host, is_tls, state: Mutex::default() }
    }

    pub fn admit(&self, headers: &HeaderMap, body: Vec<u8>) -> Outcome {
        let (state, sealing) = (&mut *self.state.lock(), Sealing::of(headers));
        let given = headers.get(AUTHORIZATION).map(|given| String::from_utf8_lossy(given.as_bytes()));
        let mut last = None;
        if let Some(given) = given {
            let (scheme, token) = given.split_once(' ').unwrap_or((&given, ""));
            let token = BASE64_STANDARD.decode(token.trim()).unwrap_or_default();
            let reply = |token: Vec<u8>| {
                let text = format!("{scheme} {}", BASE64_STANDARD.encode(&token));
                HeaderValue::try_from(text).ok().filter(|_| !token.is_empty())
            };
            let earlier = std::mem::take(state).handshake;
            let progress = match scheme.to_ascii_lowercase().as_str() {
                "basic" => return self.admit_basic(&token, body),
                "negotiate" | "kerberos" => context::advance(earlier, &token, self.winrm),
                "credssp" => return self.refuse_method("credssp"),
                other if other.ends_with(CERTIFICATE) => return self.refuse_method("certificate"),
                _ => Err(Refusal::Denied),
            };
            match progress {
                Ok(Progress::Done(context, token)) => (state.context, last) = (Some(context), reply(token)),
                Ok(Progress::Continue(handshake, token)) => {
                    state.handshake = Some(handshake);
                    return Outcome::Answered(with_token(bare(StatusCode::UNAUTHORIZED), reply(token)));
                }
                Err(Refusal::Lacks(method)) => return self.refuse_method(method.word()),
                Err(Refusal::Denied) => return Outcome::Answered(closing(self.challenge())),
            }
        }
        let Some(context) = &mut state.context else {
            return self.ask_for_login(sealing.is_none() && !body.is_empty());
        };
        let response = match sealing {
            // A client that seals its messages logs in with an empty one.
            _ if body.is_empty() => bare(StatusCode::OK),
            None if self.takes_plain() => return Outcome::Admitted(body, Pass { token: last, sealing }),
            None => {
                self.note_unencrypted();
                closing(bare(StatusCode::INTERNAL_SERVER_ERROR))
            }
            Some(_) => match sealing::read(&body).and_then(|sealed| context.unseal(sealed)) {
                Some(message) => return Outcome::Admitted(message, Pass { token: last, sealing }),
                None => {
                    self.ledger.notice(
                        "A WinRM message was not sealed with its connection's keys, so it got a 400. Clients do that \
                         when they lose a connection and send the message on a new one.",
                    );
                    self.host.hit_for_lost_connection(Symptom::BadStatus);
                    closing(bare(StatusCode::BAD_REQUEST))
                }
            },
        };
        Outcome::Answered(with_token(response, last))
    }

    /// Seals the response if the request was sealed.
    pub fn finish(&self, pass: Pass, mut response: Response<Bytes>) -> io::Result<Response<Bytes>> {
        if let Some((sealing, context)) = pass.sealing.zip(self.state.lock().context.as_mut())
            && !response.body().is_empty()
        {
            let sealed =
                context.seal(std::mem::take(response.body_mut()).into()).map_err(io::Error::other)?;
            *response.body_mut() = sealing.write(&sealed).into();
            let kind = HeaderValue::try_from(sealing.content_type()).map_err(io::Error::other)?;
            response.headers_mut().insert(CONTENT_TYPE, kind);
        }
        Ok(with_token(response, pass.token))
    }

    fn takes_plain(&self) -> bool {
        self.is_tls || self.winrm.allows_unencrypted
    }

    fn offers_negotiate(&self) -> bool {
        self.winrm.accepts(Auth::Ntlm) || self.winrm.accepts(Auth::Kerberos)
    }

    fn admit_basic(&self, credentials: &[u8], body: Vec<u8>) -> Outcome {
        let Winrm { user, password, admits_anyone, .. } = self.winrm;
        if !self.winrm.accepts(Auth::Basic) {
            return self.refuse_method(Auth::Basic.word());
        }
        if !self.takes_plain() {
            self.note_unencrypted();
        } else if *admits_anyone || credentials == format!("{user}:{password}").as_bytes() {
            return Outcome::Admitted(body, Pass::default());
        }
        Outcome::Answered(self.challenge())
    }

    /// Windows closes the connection, so a client that waits to be asked pays for two. A plain message over HTTP may be
    /// Basic's, and keeps its connection, so that such a client meets the faults that its seed has always drawn.
    fn ask_for_login(&self, is_plain_message: bool) -> Outcome {
        match is_plain_message && !self.is_tls {
            true => Outcome::Answered(self.challenge()),
            false if self.offers_negotiate() => Outcome::Answered(closing(self.challenge())),
            // Such a client gives up without saying which it wanted.
            false => self.refuse_method("ntlm or kerberos"),
        }
    }

    fn challenge(&self) -> Response<Bytes> {
        let mut response = bare(StatusCode::UNAUTHORIZED);
        for (scheme, is_offered) in [
            ("Negotiate", self.offers_negotiate()),
            ("Kerberos", self.winrm.accepts(Auth::Kerberos)),
            ("Basic realm=\"WSMAN\"", self.winrm.accepts(Auth::Basic)),
        ] {
            if is_offered {
                response.headers_mut().append(WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
            }
        }
        response
    }

    fn refuse_method(&self, method: &str) -> Outcome {
        self.ledger.notice(&lacks(self.winrm, method));
        self.host.hit_limit("auth", Symptom::Rejected);
        Outcome::Answered(closing(self.challenge()))
    }

    fn note_unencrypted(&self) {
        self.ledger
            .notice("A client sent a WinRM message unencrypted, which `allow_unencrypted = false` forbids.");
        self.host.hit_limit("allow_unencrypted", Symptom::Rejected);
    }
}
