//! The PowerShell Remoting Protocol (MS-PSRP), which rides in the streams of a shell: messages of CLIXML, cut into
//! fragments.

use std::fmt::Write;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::soap::{Fault, decode, escape, parse_xml};

const FRAGMENT_HEADER: usize = 21;
const MESSAGE_HEADER: usize = 40;
const LARGEST_MESSAGE: usize = 16 << 20;
const FIRST: u8 = 1;
const LAST: u8 = 2;
const TO_CLIENT: u32 = 1;

const SESSION_CAPABILITY: u32 = 0x10002;
const RUNSPACEPOOL_STATE: u32 = 0x21005;
const CREATE_PIPELINE: u32 = 0x21006;
const APPLICATION_PRIVATE_DATA: u32 = 0x21009;
const PIPELINE_INPUT: u32 = 0x41002;
const END_OF_PIPELINE_INPUT: u32 = 0x41003;
const PIPELINE_OUTPUT: u32 = 0x41004;
const ERROR_RECORD: u32 = 0x41005;
const PIPELINE_STATE: u32 = 0x41006;
const PIPELINE_HOST_CALL: u32 = 0x41100;

const COMPLETED: u32 = 4;
const FAILED: u32 = 5;
/// What Ruby's client adds to each script.
const EXIT_ON_FAILURE: &str = "if (!$?) { if($LASTEXITCODE) { exit $LASTEXITCODE } else { exit 1 } }";

/// The identifiers of a runspace pool and a pipeline, as a message's header has them.
pub type Address = [u8; 32];

#[derive(Default)]
pub(super) struct Pipeline {
    pub address: Address,
    /// Its script turns a failure into an exit code, so the pipeline itself completes.
    pub exits: bool,
}

#[derive(Debug, PartialEq)]
pub enum Request {
    Create { script: String, reads_input: bool, exits: bool },
    Input(Vec<u8>),
    EndOfInput,
    Other,
}

/// Joins fragments into messages. A fragment may not span two requests, and messages do not interleave.
#[derive(Default)]
pub struct Assembler {
    /// The message so far, with its object number and the number of the fragment that must come next.
    partial: Option<(u64, u64, Vec<u8>)>,
}

impl Assembler {
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<Vec<(Address, Request)>, Fault> {
        let mut messages = Vec::new();
        while !bytes.is_empty() {
            let cut_short = || Fault::malformed("a PSRP fragment is cut short");
            let (header, rest) = bytes.split_first_chunk::<FRAGMENT_HEADER>().ok_or_else(cut_short)?;
            let number = |range: std::ops::Range<usize>| {
                header[range].iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
            };
            let (object, fragment, flags) = (number(0..8), number(8..16), header[16]);
            let (blob, rest) = rest.split_at_checked(number(17..21) as usize).ok_or_else(cut_short)?;
            bytes = rest;
            let mut message = match self.partial.take() {
                _ if flags & FIRST != 0 && fragment == 0 => Vec::new(),
                Some((expected, next, message)) if (expected, next) == (object, fragment) => message,
                _ => return Err(Fault::malformed("a PSRP fragment is out of order")),
            };
            if message.len() + blob.len() > LARGEST_MESSAGE {
                return Err(Fault::malformed("a PSRP message is larger than 16 MiB"));
            }
            message.extend_from_slice(blob);
            match flags & LAST {
                0 => self.partial = Some((object, fragment + 1, message)),
                _ => messages.push(read_message(&message)?),
            }
        }
        Ok(messages)
    }
}

fn read_message(message: &[u8]) -> Result<(Address, Request), Fault> {
    let (header, body) = message
        .split_first_chunk::<MESSAGE_HEADER>()
        .ok_or_else(|| Fault::malformed("a PSRP message is cut short"))?;
    let address = std::array::from_fn(|at| header[8 + at]);
    let text = str::from_utf8(body).map_err(|_| Fault::malformed("a PSRP message is not UTF-8"))?;
    let request = match u32::from_le_bytes(std::array::from_fn(|at| header[4 + at])) {
        CREATE_PIPELINE => {
            let document = parse_xml(text)?;
            let named = |name| {
                document
                    .descendants()
                    .filter(move |node| node.attribute("N") == Some(name))
                    .filter_map(|node| node.text())
            };
            // Ruby's client and pypsrp's both run a script as `Invoke-Expression SCRIPT | Out-String`.
            let commands = named("Cmd").map(str::to_lowercase);
            let words: Vec<_> = match commands.eq(["invoke-expression", "out-string"]) {
                true => named("V").take(1).map(unescape).collect(),
                false => named("Cmd").chain(named("V")).map(unescape).collect(),
            };
            let whole = words.join(" ");
            let own = whole.strip_suffix(EXIT_ON_FAILURE).map(|script| script.trim_end().to_owned());
            Request::Create {
                exits: own.is_some(),
                script: own.unwrap_or(whole),
                reads_input: named("NoInput").any(|value| value == "false"),
            }
        }
        // Strings and bytes are all that the script can be matched against.
        PIPELINE_INPUT => match parse_xml(text).as_ref().map(|document| document.root_element()) {
            Ok(root) if root.has_tag_name("BA") => Request::Input(decode(root.text().unwrap_or_default())?),
            Ok(root) if root.has_tag_name("S") => {
                Request::Input(unescape(root.text().unwrap_or_default()).into_bytes())
            }
            // Ansible uploads a file as lists of one string.
            Ok(root) if root.has_tag_name("Obj") => {
                let strings = root.descendants().filter(|node| node.has_tag_name("S"));
                Request::Input(
                    strings.filter_map(|node| node.text()).map(unescape).collect::<String>().into_bytes(),
                )
            }
            _ => Request::Other,
        },
        END_OF_PIPELINE_INPUT => Request::EndOfInput,
        _ => Request::Other,
    };
    Ok((address, request))
}

/// CLIXML writes control characters as `_x000A_`, and may write a surrogate pair as two such units.
fn unescape(text: &str) -> String {
    static UNITS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?:_x[[:xdigit:]]{4}_)+").expect("it is valid"));
    let decoded = |found: &Captures<'_>| {
        let units = found[0].split(['_', 'x']).filter_map(|unit| u16::from_str_radix(unit, 16).ok());
        String::from_utf16_lossy(&units.collect::<Vec<_>>())
    };
    UNITS.replace_all(text, decoded).into_owned()
}

fn string(text: &str) -> String {
    let mut encoded = String::new();
    for c in text.replace("_x", "_x005F_x").chars() {
        let _ =
            if c.is_control() { write!(encoded, "_x{:04X}_", u32::from(c)) } else { write!(encoded, "{c}") };
    }
    escape(&encoded)
}

/// Makes the host's messages, each as one fragment.
#[derive(Default)]
pub(super) struct Sender {
    objects: u64,
}

impl Sender {
    fn fragment(&mut self, kind: u32, address: &Address, body: &str) -> Vec<u8> {
        self.objects += 1;
        let length = (MESSAGE_HEADER + body.len()) as u32;
        let fragment_header =
            [&self.objects.to_be_bytes()[..], &[0; 8], &[FIRST | LAST], &length.to_be_bytes()].concat();
        [&fragment_header[..], &TO_CLIENT.to_le_bytes(), &kind.to_le_bytes(), address, body.as_bytes()]
            .concat()
    }

    pub fn pool_opened(&mut self, address: &Address) -> Vec<Vec<u8>> {
        let versions = r#"<Version N="protocolversion">2.3</Version><Version N="PSVersion">2.0</Version><Version N="SerializationVersion">1.1.0.1</Version>"#;
        vec![
            self.fragment(SESSION_CAPABILITY, address, &object(versions)),
            self.fragment(APPLICATION_PRIVATE_DATA, address, &object(r#"<Nil N="ApplicationPrivateData"/>"#)),
            self.fragment(RUNSPACEPOOL_STATE, address, &object(r#"<I32 N="RunspaceState">2</I32>"#)),
        ]
    }

    pub fn pipeline_ended(
        &mut self,
        Pipeline { address, exits }: &Pipeline,
        stdout: &str,
        stderr: &str,
        exit: u32,
    ) -> Vec<Vec<u8>> {
        let mut messages: Vec<_> =
            stdout.lines().map(|line| (PIPELINE_OUTPUT, format!("<S>{}</S>", string(line)))).collect();
        if !stderr.is_empty() {
            // pypsrp shows the record's ToString, and Ruby's client its exception's message.
            let text = string(stderr);
            let fields = r#"<S N="FullyQualifiedErrorId">NativeCommandErrorMessage</S><I32 N="ErrorCategory_Category">0</I32><S N="ErrorCategory_TargetName">stderr</S><B N="SerializeExtendedInfo">false</B>"#;
            let exception = format!(
                r#"<Obj N="Exception" RefId="1"><TN RefId="0"><T>System.Management.Automation.RemoteException</T></TN><ToString>{text}</ToString><Props><S N="Message">{text}</S></Props></Obj>"#
            );
            let record =
                format!(r#"<Obj RefId="0"><ToString>{text}</ToString><MS>{exception}{fields}</MS></Obj>"#);
            messages.push((ERROR_RECORD, record));
        }
        if exit != 0 {
            // pypsrp knows the method of the client's host by its number, and Ruby's client by its name.
            let call = format!(
                r#"<I64 N="ci">-100</I64><Obj N="mi" RefId="1"><ToString>SetShouldExit</ToString><I32>6</I32></Obj><Obj N="mp" RefId="2"><LST><I32>{}</I32></LST></Obj>"#,
                exit as i32
            );
            messages.push((PIPELINE_HOST_CALL, object(&call)));
        }
        let state = if exit == 0 || *exits { COMPLETED } else { FAILED };
        messages.push((PIPELINE_STATE, object(&format!(r#"<I32 N="PipelineState">{state}</I32>"#))));
        messages.iter().map(|(kind, body)| self.fragment(*kind, address, body)).collect()
    }
}

fn object(members: &str) -> String {
    format!(r#"<Obj RefId="0"><MS>{members}</MS></Obj>"#)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn input_fragments(text: &str, size: usize) -> Vec<Vec<u8>> {
        let message =
            &Sender::default().fragment(PIPELINE_INPUT, &[7; 32], &format!("<S>{}</S>", string(text)))
                [FRAGMENT_HEADER..];
        let last = (message.len() - 1) / size;
        let fragment = |(number, blob): (usize, &[u8])| {
            let flags = u8::from(number == 0) * FIRST + u8::from(number == last) * LAST;
            [
                &9u64.to_be_bytes()[..],
                &(number as u64).to_be_bytes(),
                &[flags],
                &(blob.len() as u32).to_be_bytes(),
                blob,
            ]
            .concat()
        };
        message.chunks(size).enumerate().map(fragment).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_message_survives_any_fragmentation(text in "[a-z_x0-9<&\"é\0\r\n]{1,60}", size in 1..200usize) {
            let mut assembler = Assembler::default();
            let messages: Vec<_> = input_fragments(&text, size).iter().flat_map(|fragment| assembler.feed(fragment).unwrap()).collect();
            prop_assert_eq!(messages, [([7; 32], Request::Input(text.into_bytes()))]);
        }

        #[test]
        fn damage_is_an_error_and_the_next_message_still_arrives(at: prop::sample::Index, byte: u8, keep: prop::sample::Index) {
            let mut bytes = input_fragments("hello", 20).concat();
            *at.get_mut(&mut bytes) = byte;
            bytes.truncate(1 + keep.index(bytes.len()));
            let mut assembler = Assembler::default();
            prop_assert!(assembler.feed(&bytes).ok().is_none_or(|messages| messages.len() <= 1));
            prop_assert_eq!(assembler.feed(&input_fragments("again", 20).concat()).unwrap().len(), 1);
        }
    }

    #[test]
    fn a_script_is_found_inside_the_pipeline_that_a_client_wraps_it_in() {
        let created = |commands: &str, value: &str| {
            let commands: String =
                commands.split(' ').map(|name| format!(r#"<S N="Cmd">{name}</S>"#)).collect();
            let body = object(&format!(r#"{commands}<Nil N="V"/><S N="V">{value}</S>"#));
            let fragment = Sender::default().fragment(CREATE_PIPELINE, &[0; 32], &format!("\u{feff}{body}"));
            Assembler::default().feed(&fragment).unwrap().remove(0).1
        };
        let script =
            |text: &str, exits| Request::Create { script: text.to_owned(), reads_input: false, exits };
        let wrapper = "Invoke-expression Out-string";
        assert_eq!(created(wrapper, &format!("Get-Date\r\n{EXIT_ON_FAILURE}")), script("Get-Date", true));
        assert_eq!(created(wrapper, "_xD83D__xDE00_"), script("😀", false));
        assert_eq!(created("Get-Item", "a"), script("Get-Item a", false));
    }

    #[test]
    fn an_exit_code_is_a_named_call_to_the_clients_host() {
        let pipeline = Pipeline { exits: true, ..Pipeline::default() };
        let messages = Sender::default().pipeline_ended(&pipeline, "", "bad", 7);
        let expected = [
            r#"<Props><S N="Message">bad</S>"#,
            r#"<ToString>SetShouldExit</ToString><I32>6</I32></Obj><Obj N="mp" RefId="2"><LST><I32>7<"#,
            r#"<I32 N="PipelineState">4<"#,
        ];
        assert_eq!(messages.len(), expected.len());
        for (message, part) in messages.iter().zip(expected) {
            assert!(String::from_utf8_lossy(message).contains(part), "{part}");
        }
    }

    #[test]
    fn a_message_cannot_grow_without_bound() {
        let mut assembler = Assembler::default();
        let fed: Result<Vec<_>, _> = input_fragments(&"x".repeat(LARGEST_MESSAGE), 1 << 20)
            .iter()
            .map(|fragment| assembler.feed(fragment))
            .collect();
        assert_eq!(fed.unwrap_err(), Fault::malformed("a PSRP message is larger than 16 MiB"));
    }
}
