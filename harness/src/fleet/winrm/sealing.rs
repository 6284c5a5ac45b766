//! The body of an encrypted message ([MS-WSMV] 2.2.9.1). It only resembles MIME: no blank line ends a part's headers.

use hyper::HeaderMap;
use hyper::header::CONTENT_TYPE;
use memchr::memmem;
use mime::Mime;

const BOUNDARY: &str = "Encrypted Boundary";
const PAYLOAD_TYPE: &str = "application/octet-stream\r\n";
const PROTOCOLS: [&str; 2] =
    ["application/HTTP-SPNEGO-session-encrypted", "application/HTTP-Kerberos-session-encrypted"];

/// The name that a request gives its encryption, which the response repeats.
#[derive(Clone, Copy)]
pub(super) struct Sealing(&'static str);

/// A message as a security context encrypts it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Sealed {
    pub signature: Vec<u8>,
    pub data: Vec<u8>,
}

impl Sealing {
    /// Nothing for a plain request.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let kind: Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
        let protocol = kind.get_param("protocol").filter(|_| kind.essence_str() == "multipart/encrypted")?;
        PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(protocol.as_str())).map(Self)
    }

    pub fn content_type(self) -> String {
        format!("multipart/encrypted;protocol=\"{}\";boundary=\"{BOUNDARY}\"", self.0)
    }

    /// Clients match the tabs too. Neither NTLM nor AES changes the length of the data.
    pub fn write(self, Sealed { signature, data }: &Sealed) -> Vec<u8> {
        let head = format!(
            "--{BOUNDARY}\r\n\tContent-Type: {}\r\n\tOriginalContent: type=application/soap+xml;charset=UTF-8;\
             Length={}\r\n--{BOUNDARY}\r\n\tContent-Type: {PAYLOAD_TYPE}",
            self.0,
            data.len()
        );
        let (length, end) = ((signature.len() as u32).to_le_bytes(), format!("--{BOUNDARY}--\r\n"));
        [head.as_bytes(), &length, signature, data, end.as_bytes()].concat()
    }
}

pub(super) fn read(body: &[u8]) -> Option<Sealed> {
    let rest = &body[memmem::find(body, PAYLOAD_TYPE.as_bytes())? + PAYLOAD_TYPE.len()..];
    let (length, rest) =
        rest[..memmem::rfind(rest, format!("--{BOUNDARY}").as_bytes())?].split_first_chunk()?;
    let (signature, data) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some(Sealed { signature: signature.to_vec(), data: data.to_vec() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_looks_like_the_framing_survives() {
        let sealed = Sealed { signature: vec![7; 16], data: format!("--{BOUNDARY}--{PAYLOAD_TYPE}").into() };
        assert_eq!(read(&Sealing(PROTOCOLS[0]).write(&sealed)), Some(sealed));
    }

    #[test]
    fn a_body_that_is_cut_short_is_no_message() {
        let body = Sealing(PROTOCOLS[1]).write(&Sealed { signature: vec![7; 60], data: vec![1; 9] });
        assert!((0..body.len() - "--\r\n".len()).all(|length| read(&body[..length]).is_none()));
    }
}
