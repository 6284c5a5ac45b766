//! The parts of a WS-Management envelope that the host reads, and its replies.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flakeline_scenarios::plan::hosts::Winrm;
use roxmltree::{Document, Node, ParsingOptions};

/// Also bounds the depth to which the parser recurses.
const MOST_NODES: u32 = 400;
const USUAL_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
const ANONYMOUS: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing/role/anonymous";
const CONFIG: &str = "http://schemas.microsoft.com/wbem/wsman/1/config";
const FAULT_ACTION: &str = "http://schemas.dmtf.org/wbem/wsman/1/wsman/fault";
/// The one request that is named by its body, and needs no header (DSP0226, clause 11).
const IDENTIFY: &str = "Identify";

#[derive(Debug, Default, PartialEq)]
pub struct Envelope {
    /// The last part of the action's URI.
    pub action: String,
    action_uri: String,
    message_id: String,
    to: String,
    resource: String,
    pub timeout: Duration,
    pub shell_id: String,
    pub command_id: Option<String>,
    /// The program and its arguments.
    pub command: Vec<String>,
    pub input: Vec<u8>,
    pub is_end_of_input: bool,
    /// A Signal that is Ctrl-C or Ctrl-Break.
    pub is_interrupt: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    code: u32,
    message: String,
}

impl Fault {
    const MALFORMED: u32 = 0x8033_8041;
    const NO_SUCH_RESOURCE: u32 = 0x8033_8000;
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

    fn to_xml(&self) -> String {
        let (code, message) = (self.code, escape(&self.message));
        let (side, subcode) = match code {
            Self::TIMED_OUT => ("Receiver", "w:TimedOut"),
            Self::NO_SUCH_SHELL => ("Sender", "w:InvalidSelectors"),
            Self::NO_SUCH_RESOURCE => ("Sender", "a:DestinationUnreachable"),
            Self::TOO_MANY_OPERATIONS => ("Sender", "w:QuotaLimit"),
            _ => ("Receiver", "w:InternalError"),
        };
        format!(
            r#"<s:Fault><s:Code><s:Value>s:{side}</s:Value><s:Subcode><s:Value>{subcode}</s:Value></s:Subcode></s:Code><s:Reason><s:Text xml:lang="en-US">{message}</s:Text></s:Reason><s:Detail><f:WSManFault xmlns:f="http://schemas.microsoft.com/wbem/wsman/1/wsmanfault" Code="{code}"><f:Message>{message}</f:Message></f:WSManFault></s:Detail></s:Fault>"#
        )
    }
}

pub(super) fn parse_xml(text: &str) -> Result<Document<'_>, Fault> {
    let options = ParsingOptions { nodes_limit: MOST_NODES, ..ParsingOptions::default() };
    Document::parse_with_options(text.trim_start_matches('\u{feff}'), options).map_err(Fault::malformed)
}

pub(super) fn decode(text: &str) -> Result<Vec<u8>, Fault> {
    // xs:base64Binary may be broken into lines, which few clients do.
    (BASE64_STANDARD.decode(text.trim()))
        .or_else(|_| BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()))
        .map_err(|_| Fault::malformed("a stream is not base64"))
}

impl Envelope {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let document = parse_xml(str::from_utf8(bytes).map_err(|_| Fault::malformed("it is not UTF-8"))?)?;
        let mut envelope = Self { timeout: USUAL_TIMEOUT, ..Self::default() };
        for node in document.descendants().filter(Node::is_element) {
            let text = node.text().unwrap_or_default();
            match node.tag_name().name() {
                "Action" => {
                    envelope.action_uri = text.trim().to_owned();
                    envelope.action = text.trim().rsplit('/').next().unwrap_or_default().to_owned();
                }
                IDENTIFY if envelope.action.is_empty() => envelope.action = IDENTIFY.to_owned(),
                "MessageID" => envelope.message_id = text.trim().to_owned(),
                "To" => envelope.to = text.trim().to_owned(),
                "ResourceURI" => envelope.resource = text.trim().to_owned(),
                "OperationTimeout" => envelope.timeout = timeout(text).unwrap_or(USUAL_TIMEOUT),
                "Code" => envelope.is_interrupt = text.contains("/ctrl_"),
                "Selector"
                    if node.attribute("Name").is_some_and(|name| name.eq_ignore_ascii_case("ShellId")) =>
                {
                    envelope.shell_id = text.trim().to_owned()
                }
                "Shell" => envelope.shell_id = node.attribute("ShellId").unwrap_or_default().to_owned(),
                // A pipeline is in the arguments, whatever the command is called.
                "Command" if envelope.is_psrp() => {}
                "Command" => envelope.command.push(unquoted(text).to_owned()),
                "Arguments" => envelope.command.push(text.to_owned()),
                "creationXml" | "Stream" => {
                    envelope.input.extend(decode(text)?);
                    envelope.is_end_of_input |= node
                        .attribute("End")
                        .is_some_and(|end| end == "1" || end.eq_ignore_ascii_case("true"));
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

    pub fn is_psrp(&self) -> bool {
        self.resource.contains("/powershell/")
    }
}

/// From an xs:duration, such as "PT0.5S" or "PT1M30S".
fn timeout(text: &str) -> Option<Duration> {
    Some(Duration::from(iso8601::duration(text.trim()).ok()?).min(LONGEST_TIMEOUT))
}

/// `cmd.exe /c` drops quotes around a whole command, where Ruby's client puts them, but not those of a program's path.
fn unquoted(command: &str) -> &str {
    let inside = command.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside.filter(|inside| inside.get(1..3) != Some(r":\")).unwrap_or(command)
}

pub(super) fn escape(text: &str) -> String {
    let text = flakeline_reports::text::printable(text);
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// The whole answer to `request`. Go's client goes by its Action, and pywinrm by its RelatesTo.
pub fn reply(request: &Envelope, body: Result<String, Fault>) -> String {
    static REPLIES: AtomicU64 = AtomicU64::new(0);
    let (action, body) = match body {
        Ok(body) => (escape(&request.action_uri) + "Response", body),
        Err(fault) => (FAULT_ACTION.to_owned(), fault.to_xml()),
    };
    let header = match request.is_identify() {
        true => String::new(),
        false => format!(
            "<a:Action>{action}</a:Action><a:MessageID>uuid:F1A4E11E-0000-4000-9000-{:012X}</a:MessageID><a:To>{ANONYMOUS}</a:To>",
            REPLIES.fetch_add(1, Relaxed)
        ),
    };
    format!(
        r#"<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:a="http://schemas.xmlsoap.org/ws/2004/08/addressing" xmlns:x="http://schemas.xmlsoap.org/ws/2004/09/transfer" xmlns:w="http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd" xmlns:rsp="http://schemas.microsoft.com/wbem/wsman/1/windows/shell"><s:Header>{header}<a:RelatesTo>{}</a:RelatesTo></s:Header><s:Body>{body}</s:Body></s:Envelope>"#,
        escape(&request.message_id)
    )
}

/// The answer to a Get of the service's limits, by which clients size their requests.
pub(super) fn configuration(request: &Envelope, winrm: &Winrm) -> Result<String, Fault> {
    let part = |name, keys: &str| {
        format!(r#"<cfg:{name} xmlns:cfg="{}">{keys}</cfg:{name}>"#, escape(&request.resource))
    };
    let key = |name, value: u64| format!("<cfg:{name}>{value}</cfg:{name}>");
    let service = part("Service", &key("MaxConcurrentOperationsPerUser", winrm.max_operations));
    let shells = part("Winrs", &key("MaxShellsPerUser", winrm.max_shells));
    let limits = key("MaxEnvelopeSizekb", 500) + &key("MaxTimeoutms", LONGEST_TIMEOUT.as_secs() * 1000);
    match request.resource.to_lowercase().strip_prefix(CONFIG) {
        Some("") => Ok(part("Config", &(limits + &service + &shells))),
        Some("/service") => Ok(service),
        Some("/winrs") => Ok(shells),
        _ => Err(Fault::new(Fault::NO_SUCH_RESOURCE, "This simulated host has no such resource to get.")),
    }
}

/// Windows tells its version only to a client that has logged in.
pub(super) fn identified(is_logged_in: bool) -> String {
    let system = if is_logged_in { "10.0.20348" } else { "0.0.0" };
    format!(
        r#"<wsmid:IdentifyResponse xmlns:wsmid="http://schemas.dmtf.org/wbem/wsman/identity/1/wsmanidentity.xsd"><wsmid:ProtocolVersion>http://schemas.dmtf.org/wbem/wsman/1/wsman.xsd</wsmid:ProtocolVersion><wsmid:ProductVendor>Microsoft Corporation</wsmid:ProductVendor><wsmid:ProductVersion>OS: {system} SP: 0.0 Stack: 3.0</wsmid:ProductVersion></wsmid:IdentifyResponse>"#
    )
}

pub fn created(request: &Envelope, shell_id: &str) -> String {
    let [address, resource, id] = [&request.to, &request.resource, shell_id].map(escape);
    format!(
        r#"<x:ResourceCreated><a:Address>{address}</a:Address><a:ReferenceParameters><w:ResourceURI>{resource}</w:ResourceURI><w:SelectorSet><w:Selector Name="ShellId">{id}</w:Selector></w:SelectorSet></a:ReferenceParameters></x:ResourceCreated><rsp:Shell><rsp:ShellId>{id}</rsp:ShellId></rsp:Shell>"#
    )
}

pub(super) fn commanded(command_id: &str) -> String {
    format!(
        "<rsp:CommandResponse><rsp:CommandId>{}</rsp:CommandId></rsp:CommandResponse>",
        escape(command_id)
    )
}

/// PSRP's fragments, each in a stream element of its own. `ended` is the pipeline that they are the last of.
pub(super) fn received_fragments(fragments: &[Vec<u8>], ended: Option<&str>) -> String {
    let owner = ended.map(owner).unwrap_or_default();
    let stream = |fragment| {
        format!(r#"<rsp:Stream Name="stdout"{owner}>{}</rsp:Stream>"#, BASE64_STANDARD.encode(fragment))
    };
    let streams: String = fragments.iter().map(stream).collect();
    let state = ended.map(|_| done(&owner, 0)).unwrap_or_default();
    format!("<rsp:ReceiveResponse>{streams}{state}</rsp:ReceiveResponse>")
}

/// All that a command printed, and its end.
pub(super) fn received_output(command_id: &str, stdout: &str, stderr: &str, exit: u32) -> String {
    let owner = owner(command_id);
    let [stdout, stderr] = [stdout, stderr].map(|text| BASE64_STANDARD.encode(text));
    // Ruby's client reads the exit code only beside a stream that has text, and white space is valid base64.
    let blank = if stdout.is_empty() && stderr.is_empty() && exit != 0 { "\n" } else { "" };
    format!(
        r#"<rsp:ReceiveResponse><rsp:Stream Name="stdout"{owner} End="true">{stdout}{blank}</rsp:Stream><rsp:Stream Name="stderr"{owner} End="true">{stderr}</rsp:Stream>{}</rsp:ReceiveResponse>"#,
        done(&owner, exit)
    )
}

fn owner(command_id: &str) -> String {
    format!(r#" CommandId="{}""#, escape(command_id))
}

fn done(owner: &str, exit: u32) -> String {
    format!(
        r#"<rsp:CommandState{owner} State="http://schemas.microsoft.com/wbem/wsman/1/windows/shell/CommandState/Done"><rsp:ExitCode>{exit}</rsp:ExitCode></rsp:CommandState>"#
    )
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

    fn request(inside: &str) -> Envelope {
        Envelope::parse(format!("<e><Action>http://x/Get</Action>{inside}</e>").as_bytes()).unwrap()
    }

    fn text_of(xml: &str, name: &str) -> Option<String> {
        let document = Document::parse(xml).unwrap();
        document.descendants().find(|node| node.has_tag_name(name))?.text().map(str::to_owned)
    }

    #[test]
    fn a_timeout_is_any_duration() {
        let texts = ["PT60S", " PT1M30.250S ", "P0Y0M0DT0H2M0.000S", "PT1H", "P4000000000Y", "P1W", "soon"];
        let read =
            |text| request(&format!("<OperationTimeout>{text}</OperationTimeout>")).timeout.as_millis();
        assert_eq!(texts.map(read), [60_000, 90_250, 120_000, 3_600_000, 3_600_000, 3_600_000, 20_000]);
    }

    #[test]
    fn the_specifications_own_spellings_are_read() {
        let read = request("<Selector Name='ShellID'> A </Selector><Stream End='1'>aG\n k=</Stream>");
        assert_eq!((&*read.shell_id, &*read.input, read.is_end_of_input), ("A", &b"hi"[..], true));
    }

    #[test]
    fn a_command_is_read_as_each_client_wraps_it() {
        let command = |inside: &str| request(inside).command.join(" ");
        assert_eq!(command(r#"<Command>"echo "a""</Command><Arguments>b</Arguments>"#), r#"echo "a" b"#);
        assert_eq!(command(r#"<Command><![CDATA["C:\a b\c.exe"]]></Command>"#), r#""C:\a b\c.exe""#);
        let pipeline = "<Command>Invoke-Expression</Command><Arguments>aGk=</Arguments>";
        assert_eq!(command(&format!("<ResourceURI>x/powershell/y</ResourceURI>{pipeline}")), "aGk=");
    }

    #[test]
    fn a_reply_names_its_action_and_its_request() {
        let send = Envelope::parse(SEND.as_bytes()).unwrap();
        let [good, bad] = [Ok(String::new()), Err(Fault::malformed(""))].map(|body| reply(&send, body));
        assert_eq!(text_of(&good, "Action").unwrap(), "http://x/shell/SendResponse");
        assert_eq!(text_of(&bad, "Action").unwrap(), FAULT_ACTION);
        assert_eq!(text_of(&good, "RelatesTo").unwrap(), "uuid:1");
        assert_ne!(text_of(&good, "MessageID"), text_of(&bad, "MessageID"));
    }

    #[test]
    fn the_configuration_gives_the_hosts_limits() {
        let winrm = Winrm { max_shells: 7, ..Winrm::default() };
        let get = |part, key| {
            let asked = request(&format!("<ResourceURI>{CONFIG}{part}</ResourceURI>"));
            text_of(&reply(&asked, configuration(&asked, &winrm)), key)
        };
        assert_eq!(get("", "MaxEnvelopeSizekb").unwrap(), "500");
        assert_eq!(get("/Winrs", "MaxShellsPerUser").unwrap(), "7");
        assert!(get("/listener", "Message").is_some());
    }

    #[test]
    fn a_silent_failure_still_has_a_stream_with_text() {
        let reply = reply(&Envelope::default(), Ok(received_output("B", "", "", 7)));
        assert_eq!(["Stream", "ExitCode"].map(|name| text_of(&reply, name).unwrap()), ["\n", "7"]);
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
                Ok(envelope) => reply(&envelope, Ok(created(&envelope, &envelope.shell_id))),
                Err(fault) => reply(&Envelope::default(), Err(fault)),
            };
            prop_assert!(Document::parse(&reply).is_ok(), "{}", reply);
        }

        #[test]
        fn any_identifier_stays_text(id in any::<String>()) {
            let request = Envelope { action_uri: id.clone(), message_id: id.clone(), to: id.clone(), resource: id.clone(), ..Envelope::default() };
            let body = created(&request, &id) + &commanded(&id) + &received_output(&id, "a", "", 0) + &received_fragments(&[vec![1]], Some(&id));
            prop_assert!(Document::parse(&reply(&request, Ok(body))).is_ok());
        }
    }
}
