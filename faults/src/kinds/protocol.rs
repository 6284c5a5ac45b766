//! Faults that only a simulated host can produce. The engine decides them and the host acts.

use std::time::Duration;

use super::kind::{ABOUT_AT, HostFeature, Kind, Needs, Point, Properties};
use crate::keys::{Keys, Slot};
use crate::symptom::Symptom;

#[derive(Clone, Debug, PartialEq)]
pub enum Protocol {
    Status {
        code: u16,
        retry_after: Option<Duration>,
    },
    GoAway,
    /// RST_STREAM, either instead of acting or, `after_acting`, in the middle of the response.
    StreamReset {
        code: u32,
        after_acting: bool,
    },
    Certificate(CertificateProblem),
    ShortBody,
    NoCloseNotify,
    /// A command starts and never ends.
    Endless,
    /// A command reports failure, either instead of running or `after_acting`.
    Error {
        exit: u32,
        message: String,
        after_acting: bool,
    },
    WsmanFault {
        code: u32,
        message: String,
        after_acting: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CertificateProblem {
    Expired,
    NotYetValid,
    WrongName,
    UnknownAuthority,
}

const CERTIFICATE_PROBLEMS: [(&str, CertificateProblem); 4] = [
    ("expired", CertificateProblem::Expired),
    ("not_yet_valid", CertificateProblem::NotYetValid),
    ("wrong_name", CertificateProblem::WrongName),
    ("unknown_authority", CertificateProblem::UnknownAuthority),
];

/// RFC 9113, section 7. Each name's position is its code.
const STREAM_ERRORS: [&str; 14] = [
    "NO_ERROR",
    "PROTOCOL_ERROR",
    "INTERNAL_ERROR",
    "FLOW_CONTROL_ERROR",
    "SETTINGS_TIMEOUT",
    "STREAM_CLOSED",
    "FRAME_SIZE_ERROR",
    "REFUSED_STREAM",
    "CANCEL",
    "COMPRESSION_ERROR",
    "CONNECT_ERROR",
    "ENHANCE_YOUR_CALM",
    "INADEQUATE_SECURITY",
    "HTTP_1_1_REQUIRED",
];

const ABOUT_CODE: &str = "The HTTP status, the HTTP/2 error or the WS-Management error.";

impl Protocol {
    /// HTTP/2's code for a server's own failure.
    pub const INTERNAL_ERROR: u32 = 2;

    /// Whether it also fails the requests that begin on the connection before the client has heard of it.
    pub(crate) fn ends_connection(&self) -> bool {
        match self {
            Self::GoAway => true,
            Self::Status { .. }
            | Self::StreamReset { .. }
            | Self::Certificate(_)
            | Self::ShortBody
            | Self::NoCloseNotify
            | Self::Endless
            | Self::Error { .. }
            | Self::WsmanFault { .. } => false,
        }
    }
}

impl Kind for Protocol {
    fn blanks() -> Vec<Self> {
        vec![
            Self::Status { code: 503, retry_after: None },
            Self::GoAway,
            Self::StreamReset { code: Self::INTERNAL_ERROR, after_acting: false },
            Self::Certificate(CertificateProblem::Expired),
            Self::ShortBody,
            Self::NoCloseNotify,
            Self::Endless,
            Self::Error { exit: 1, message: String::new(), after_acting: false },
            Self::WsmanFault { code: 0, message: String::new(), after_acting: false },
        ]
    }

    fn keys(&mut self, keys: &mut dyn Keys) {
        match self {
            Self::Status { code, retry_after } => {
                keys.count("code", ABOUT_CODE, 200..=599, Slot::Or(code, 503));
                keys.duration("retry_after", "The value of Retry-After.", Slot::Optional(retry_after));
                if retry_after.is_some_and(|wait| wait.subsec_nanos() > 0) {
                    keys.reject("retry_after", "Retry-After is a whole number of seconds");
                }
            }
            Self::StreamReset { code, after_acting } => {
                keys.code("code", ABOUT_CODE, &STREAM_ERRORS, Slot::Or(code, Self::INTERNAL_ERROR));
                at_key(keys, after_acting);
            }
            Self::Certificate(problem) => {
                let problem = Slot::Or(problem, CertificateProblem::Expired);
                keys.choice("problem", "What is wrong with the certificate.", &CERTIFICATE_PROBLEMS, problem);
            }
            Self::GoAway | Self::ShortBody | Self::NoCloseNotify | Self::Endless => {}
            Self::Error { exit, message, after_acting } => {
                keys.count("exit", "The failed command's exit status.", 1..=255, Slot::Or(exit, 1));
                error_keys(keys, message, "The command failed.", after_acting);
            }
            Self::WsmanFault { code, message, after_acting } => {
                keys.count("code", ABOUT_CODE, 0..=u32::MAX, Slot::Required(code, "2150859173"));
                let usual = "The WS-Management service cannot process the request.";
                error_keys(keys, message, usual, after_acting);
            }
        }
    }

    fn properties(&self) -> Properties {
        let (kind, feature, symptom) = match self {
            Self::Status { code: 400.., .. } => ("status", HostFeature::HttpStatus, Symptom::BadStatus),
            Self::Status { .. } => ("status", HostFeature::HttpStatus, Symptom::OddAnswer),
            Self::GoAway => ("goaway", HostFeature::Http2, Symptom::Closed),
            Self::StreamReset { .. } => ("stream_reset", HostFeature::Http2, Symptom::StreamReset),
            Self::Certificate(_) => ("certificate", HostFeature::Tls, Symptom::BadCertificate),
            Self::ShortBody => ("short_body", HostFeature::Http, Symptom::Closed),
            Self::NoCloseNotify => ("no_close_notify", HostFeature::Https, Symptom::OddAnswer),
            Self::Endless => ("endless", HostFeature::Commands, Symptom::Silence),
            Self::Error { .. } => ("error", HostFeature::Commands, Symptom::Rejected),
            Self::WsmanFault { .. } => ("wsman_fault", HostFeature::Winrm, Symptom::Rejected),
        };
        let point = if feature == HostFeature::Tls { Point::Tls } else { Point::Protocol };
        Properties {
            kind,
            point,
            needs: Needs::Host(feature),
            symptom: Some(symptom),
            pause: None,
            lasts: None,
            only_slows: false,
            knows_action: point == Point::Protocol,
            outlasts_operation: false,
            depends_on_gaps: false,
            ends_idle_connections: false,
            forces_race: false,
            largest_packet: None,
        }
    }
}

fn error_keys(keys: &mut dyn Keys, message: &mut String, usual: &str, after_acting: &mut bool) {
    keys.text("message", "The error's text.", Slot::Or(message, usual.to_owned()));
    at_key(keys, after_acting);
}

fn at_key(keys: &mut dyn Keys, after_acting: &mut bool) {
    keys.choice("at", ABOUT_AT, &[("request", false), ("response", true)], Slot::Or(after_acting, false));
}
