//! The parts of a WS-Management envelope that the host reads, and its replies.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use roxmltree::{Document, Node, ParsingOptions};

/// Also bounds the depth to which the parser recurses.
const MOST_NODES: u32 = 400;
const USUAL_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_TIMEOUT: f64 = 3600.0;
/// The one request that is named by its body, and needs no header (DSP0226, clause 11).
const IDENTIFY: &str = "Identify";

#[derive(Debug, Default, PartialEq)]
pub struct Envelope {
    /// The last part of the action's URI.
    pub action: String,
    pub message_id: String,
    pub is_psrp: bool,
    pub timeout: Duration,
    pub shell_id: String,
    pub command_id: Option<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
    pub input: Vec<u8>,
    pub is_end_of_input: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    code: u32,
    message: String,
}

impl Fault {
    const MALFORMED: u32 = 0x8033_8041;
    pub const TIMED_OUT: u32 = 0x8033_8029;
    pub const NO_SUCH_SHELL: u32 = 0x8033_805b;
    pub const TOO_MANY_SHELLS: u32 = 0x8033_81a5;
    pub const TOO_MANY_OPERATIONS: u32 = 0x8033_81a6;

    pub fn new(code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn malformed(why: impl std::fmt::Display) -> Self {
        Self::new(Self::MALFORMED, format!("The WS-Management service cannot process the request: {why}."))
    }

    pub fn to_xml(&self) -> String {
        let (code, message) = (self.code, escape(&self.message));
        let subcode = if code == Self::TIMED_OUT { "TimedOut" } else { "InternalError" };
        format!(
            r#"<s:Fault><s:Code><s:Value>s:Receiver</s:Value><s:Subcode><s:Value>w:{subcode}</s:Value></s:Subcode></s:Code><s:Reason><s:Text xml:lang="en-US">{message}</s:Text></s:Reason><s:Detail><f:WSManFault xmlns:f="http://schemas.microsoft.com/wbem/wsman/1/wsmanfault" Code="{code}"><f:Message>{message}</f:Message></f:WSManFault></s:Detail></s:Fault>"#
        )
    }
}

pub(super) fn parse_xml(text: &str) -> Result<Document<'_>, Fault> {
    let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    Document::parse_with_options(text.trim_start_matches('\u{feff}'), options).map_err(Fault::malformed)
}

pub(super) fn decode(text: &str) -> Result<Vec<u8>, Fault> {
    BASE64_STANDARD.decode(text.trim()).map_err(|_| Fault::malformed("a stream is not base64"))
}

impl Envelope {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let document = parse_xml(str::from_utf8(bytes).map_err(|_| Fault::malformed("it is not UTF-8"))?)?;
        let mut envelope = Self { timeout: USUAL_TIMEOUT, ..Self::default() };
        for node in document.descendants().filter(Node::is_element) {
            let text = node.text().unwrap_or_default();
            match node.tag_name().name() {
                "Action" => envelope.action = text.trim().rsplit('/').next().unwrap_or_default().to_owned(),
                IDENTIFY if envelope.action.is_empty() => envelope.action = IDENTIFY.to_owned(),
                "MessageID" => envelope.message_id = text.to_owned(),
                "ResourceURI" => envelope.is_psrp = text.contains("/powershell/"),
                "OperationTimeout" => envelope.timeout = seconds(text).unwrap_or(USUAL_TIMEOUT),
                "Selector" if node.attribute("Name") == Some("ShellId") => {
                    envelope.shell_id = text.trim().to_owned()
                }
                "Shell" => envelope.shell_id = node.attribute("ShellId").unwrap_or_default().to_owned(),
                "Command" | "Arguments" => envelope.command.push(text.to_owned()),
                "creationXml" | "Stream" => {
                    envelope.input.extend(decode(text)?);
                    envelope.is_end_of_input |=
                        node.attribute("End").is_some_and(|end| end.eq_ignore_ascii_case("true"));
                }
                _ => {}
            }
            envelope.command_id = node.attribute("CommandId").map(str::to_owned).or(envelope.command_id);
        }
        if envelope.action.is_empty() {
            return Err(Fault::malformed("it has no Action header"));
        }
        if [&envelope.shell_id].into_iter().chain(&envelope.command_id).any(|id| id.len() > 100) {
            return Err(Fault::malformed("an identifier is too long"));
        }
        Ok(envelope)
    }

    pub fn is_identify(&self) -> bool {
        self.action == IDENTIFY
    }
}

/// "PT20S" or "PT0.5S".
fn seconds(text: &str) -> Option<Duration> {
    let seconds: f64 = text.trim().strip_prefix("PT")?.strip_suffix('S')?.parse().ok()?;
    Duration::try_from_secs_f64(seconds.min(LONGEST_TIMEOUT)).ok()
}

pub(super) fn escape(text: &str) -> String {
    let text = flakeline_reports::text::printable(text);
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn reply(relates_to: &str, body: &str) -> String {
    format!(
        r#"<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing" xmlns:x="http://schemas.xmlsoap.org/ws/2004/09/transfer" xmlns:w="http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd" xmlns:rsp="http://schemas.microsoft.com/wbem/wsman/1/windows/shell"><s:Header><a:RelatesTo>{}</a:RelatesTo></s:Header><s:Body>{body}</s:Body></s:Envelope>"#,
        escape(relates_to)
    )
}

/// Windows tells its version only to a client that has logged in.
pub(super) fn identified(is_logged_in: bool) -> String {
    let system = if is_logged_in { "10.0.20348" } else { "0.0.0" };
    format!(
        r#"<wsmid:IdentifyResponse xmlns:wsmid="http://schemas.dmtf.org/wbem/wsman/identity/1/wsmanidentity.xsd"><wsmid:ProtocolVersion>http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd</wsmid:ProtocolVersion><wsmid:ProductVendor>Microsoft Corporation</wsmid:ProductVendor><wsmid:ProductVersion>OS: {system} SP: 0.0 Stack: 3.0</wsmid:ProductVersion></wsmid:IdentifyResponse>"#
    )
}

pub fn created(shell_id: &str) -> String {
    let id = escape(shell_id);
    format!(
        r#"<x:ResourceCreated><a:ReferenceParameters><w:SelectorSet><w:Selector Name="ShellId">{id}</w:Selector></w:SelectorSet></a:ReferenceParameters></x:ResourceCreated><rsp:Shell><rsp:ShellId>{id}</rsp:ShellId></rsp:Shell>"#
    )
}

pub(super) fn commanded(command_id: &str) -> String {
    format!(
        "<rsp:CommandResponse><rsp:CommandId>{}</rsp:CommandId></rsp:CommandResponse>",
        escape(command_id)
    )
}

/// `done` gives the command and its exit code.
pub(super) fn received<'a>(
    streams: impl IntoIterator<Item = (&'a str, Vec<u8>)>,
    done: Option<(&str, u32)>,
) -> String {
    let owner = done.map(|(id, _)| format!(r#" CommandId="{}""#, escape(id))).unwrap_or_default();
    let stream = |(name, bytes): (&str, Vec<u8>)| {
        format!(r#"<rsp:Stream Name="{name}"{owner}>{}</rsp:Stream>"#, BASE64_STANDARD.encode(bytes))
    };
    let streams: String = streams.into_iter().filter(|(_, bytes)| !bytes.is_empty()).map(stream).collect();
    let state = done.map(|(_, exit)| {
        format!(
            r#"<rsp:CommandState{owner} State="http://schemas.microsoft.com/wbem/wsman/1/windows/shell/CommandState/Done"><rsp:ExitCode>{exit}</rsp:ExitCode></rsp:CommandState>"#
        )
    });
    format!("<rsp:ReceiveResponse>{streams}{}</rsp:ReceiveResponse>", state.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SEND: &str = r#"<Envelope><Header><Action>http://x/shell/Send</Action><MessageID>uuid:1</MessageID>
        <OperationTimeout>PT1.5S</OperationTimeout><Selector Name="ShellId">A</Selector></Header>
        <Body><Stream CommandId="B" End="true">aGk=</Stream></Body></Envelope>"#;

    #[test]
    fn an_envelope_gives_its_parts() {
        let envelope = Envelope::parse(SEND.as_bytes()).unwrap();
        assert_eq!(
            (&*envelope.action, &*envelope.shell_id, envelope.command_id.as_deref()),
            ("Send", "A", Some("B"))
        );
        assert_eq!(
            (&*envelope.input, envelope.is_end_of_input, envelope.timeout.as_millis()),
            (&b"hi"[..], true, 1500)
        );
    }

    #[test]
    fn deep_nesting_and_entities_are_refused() {
        for text in [
            "<a>".repeat(1_000_000),
            r#"<!DOCTYPE a [<!ENTITY b "c">]><a><Action>&b;</Action></a>"#.to_owned(),
        ] {
            assert_eq!(Envelope::parse(text.as_bytes()).unwrap_err().code, Fault::MALFORMED);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_request_gets_a_well_formed_reply(at in 0..SEND.len(), cut in 0..9usize, patch in prop::collection::vec(any::<u8>(), 0..5)) {
            let mut bytes = SEND.as_bytes().to_vec();
            bytes.splice(at..(at + cut).min(SEND.len()), patch);
            let reply = match Envelope::parse(&bytes) {
                Ok(envelope) => reply(&envelope.message_id, &created(&envelope.shell_id)),
                Err(fault) => reply("", &fault.to_xml()),
            };
            prop_assert!(Document::parse(&reply).is_ok(), "{}", reply);
        }

        #[test]
        fn any_identifier_stays_text(id in any::<String>()) {
            prop_assert!(Document::parse(&reply(&id, &(commanded(&id) + &received([("stdout", vec![1])], Some((&id, 0)))))).is_ok());
        }
    }
}
