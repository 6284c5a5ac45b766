//! What a command asks of a host. Ansible sends its modules, and what it does around them, in PowerShell that differs
//! from release to release: up to 2.18 mostly as scripts, and from 2.19 on as a manifest on standard input.

use std::io::Read;
use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Map, Value};

use crate::fleet::modules::ModuleCall;
use crate::fleet::modules::windows::paths;

/// Stands between a wrapper, its manifest and any input of its own.
const SEPARATOR: &[u8] = b"\0\0\0\0";
const LARGEST_MANIFEST: u64 = 64 << 20;
/// Ansible ends its own scripts with this, and not those of `raw`.
const ANSIBLES_ENDING: &str = "If (-not $?) { If (Get-Variable LASTEXITCODE";
const ANSIBLES_LAUNCH: &str = "-NonInteractive -ExecutionPolicy Unrestricted -EncodedCommand";
/// What Go's client puts before each script.
const NO_PROGRESS: &str = "$ProgressPreference = 'SilentlyContinue';";
/// Packer waits for a host until it has echoed this.
const PACKERS_GREETING: &str = "WinRM connected.";
const LONGEST_JOB: Duration = Duration::from_secs(365 * 86_400);

#[derive(Debug)]
pub(super) enum Request {
    Plain(String),
    Module(ModuleCall),
    /// A module under `async`, with its job's name and time limit.
    Job(ModuleCall, String, Duration),
    Plumbing(Plumbing),
}

#[derive(Debug, PartialEq)]
pub(super) enum Plumbing {
    MakeFolder(String),
    Remove(String),
    Exists(String),
    Print(String),
    BootTime,
    /// One piece of a file.
    Read {
        path: String,
        offset: usize,
        size: usize,
    },
    /// All its pieces, one on each line.
    Stream {
        path: String,
        size: usize,
    },
    /// Keeps a file open in the shell, for `ReadOpened`.
    Open {
        path: String,
        size: usize,
    },
    ReadOpened {
        offset: usize,
    },
}

/// The script inside `powershell -EncodedCommand …`, or else the command line itself. Ansible 2.16 encodes twice.
pub(super) fn readable(line: &str) -> String {
    // PowerShell takes any start of a parameter's name.
    let is_flag = |word: &str, is_powershell| {
        let name = word.strip_prefix(['-', '/']).unwrap_or_default().to_ascii_lowercase();
        name == "encodedcommand"
            || is_powershell && (name == "ec" || !name.is_empty() && "encodedcommand".starts_with(&name))
    };
    let inside = |line: &str| {
        let program = line.split_whitespace().next()?.to_ascii_lowercase();
        let is_powershell = program.contains("powershell") || program.contains("pwsh");
        let mut words = line.split_whitespace().skip_while(|word| !is_flag(word, is_powershell));
        let bytes = BASE64_STANDARD.decode(words.nth(1)?.trim_matches(['\'', '"'])).ok()?;
        let units: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair)).collect();
        Some(String::from_utf16_lossy(&units))
    };
    match inside(line) {
        Some(script) if script.contains(ANSIBLES_LAUNCH) => inside(&script).unwrap_or(script),
        Some(script) => script.strip_prefix(NO_PROGRESS).unwrap_or(&script).to_owned(),
        None => line.to_owned(),
    }
}

/// The string or the bare word that follows `marker` in a script.
fn after(script: &str, marker: &str) -> Option<String> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\s*(?:'((?:[^']|'')*)'|([^\s,;)]+))").expect("it is valid"));
    let word = WORD.captures(script.split_once(marker)?.1)?;
    Some(word.get(1).or(word.get(2))?.as_str().replace("''", "'"))
}

fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = bytes.iter().position(|&byte| byte == 0)?;
    Some((&bytes[..at], bytes[at..].strip_prefix(SEPARATOR)?))
}

/// From 2.22 on it is compressed.
fn manifest(text: &[u8]) -> Option<Value> {
    match text.trim_ascii() {
        json @ [b'{', ..] => serde_json::from_slice(json).ok(),
        encoded => {
            let (packed, mut json) = (BASE64_STANDARD.decode(encoded).ok()?, Vec::new());
            flate2::read::GzDecoder::new(&packed[..]).take(LARGEST_MANIFEST).read_to_end(&mut json).ok()?;
            serde_json::from_slice(&json).ok()
        }
    }
}

/// The parameters of the action whose name ends so.
fn action<'a>(manifest: &'a Value, name: &str) -> Option<&'a Value> {
    let is_it = |action: &&Value| action["name"].as_str().is_some_and(|its| its.ends_with(name));
    Some(&manifest["actions"].as_array()?.iter().find(is_it)?["params"])
}

/// If the command uploads a file: its path, and where in `input` its content starts, as lines of base64.
pub(super) fn upload(script: &str, input: &[u8]) -> Option<(String, usize)> {
    if script.contains("[System.IO.File]::Create($path)") && script.contains("FromBase64String($input)") {
        // Under PSRP the path is an argument, and comes after the script.
        let argument = script.contains("UnboundArguments").then(|| script.rsplit_once("\n}\n ")).flatten();
        return Some((argument.map(|(_, path)| path.to_owned()).or_else(|| after(script, "$path ="))?, 0));
    }
    let (text, content) = split(split(input)?.1)?;
    Some((
        action(&manifest(text)?, "_put_file.ps1")?["Path"].as_str()?.to_owned(),
        input.len() - content.len(),
    ))
}

impl Request {
    pub fn read(script: &str, input: &[u8]) -> Self {
        let sent = split(input).and_then(|(_, text)| manifest(text));
        (sent.as_ref().and_then(in_manifest))
            .or_else(|| in_script(script).map(Self::Plumbing))
            .or_else(|| reboot(script))
            .unwrap_or_else(|| Self::Plain(script.to_owned()))
    }
}

/// Wherever a release keeps them, they are one object, or its JSON.
fn arguments(value: &Value) -> Option<Map<String, Value>> {
    match value {
        Value::Object(fields) if fields.contains_key("_ansible_module_name") => Some(fields.clone()),
        Value::Object(fields) => match fields.get("ArgumentJSON").and_then(Value::as_str) {
            Some(json) => serde_json::from_str(json).ok(),
            None => fields.values().find_map(arguments),
        },
        Value::Array(items) => items.iter().find_map(arguments),
        _ => None,
    }
}

fn in_manifest(manifest: &Value) -> Option<Request> {
    let given = |name, parameter| action(manifest, name).map(|parameters| &parameters[parameter]);
    if let Some(call) = arguments(manifest).and_then(ModuleCall::new) {
        let id = given("async_wrapper.ps1", "AsyncJid").unwrap_or(&manifest["async_jid"]);
        let limit = given("async_watchdog.ps1", "Timeout").unwrap_or(&manifest["async_timeout_sec"]);
        return Some(match id.as_str().zip(limit.as_u64()) {
            Some((id, limit)) => {
                Request::Job(call, id.to_owned(), Duration::from_secs(limit).min(LONGEST_JOB))
            }
            None => Request::Module(call),
        });
    }
    let named = given("module_wrapper.ps1", "Script").and_then(Value::as_str);
    if let Some(encoded) =
        named.map_or(&manifest["module_entry"], |name| &manifest["scripts"][name]["script"]).as_str()
    {
        return Some(Request::Plain(script_task(&String::from_utf8_lossy(
            &BASE64_STANDARD.decode(encoded).ok()?,
        ))));
    }
    let (name, parameters) = (manifest["actions"][0]["name"].as_str()?, &manifest["actions"][0]["params"]);
    let text = |name: &str| parameters[name].as_str().map(str::to_owned);
    let number = |name: &str| usize::try_from(parameters[name].as_u64()?).ok();
    Some(Request::Plumbing(match name {
        "powershell_mkdtemp.ps1" => {
            Plumbing::MakeFolder(format!(r"{}\{}", text("Directory")?, text("Name")?))
        }
        "powershell_expand_user.ps1" => Plumbing::Print(paths::expanded(&text("Path")?)),
        "winrm_fetch_file.ps1" => {
            Plumbing::Read { path: text("Path")?, offset: number("Offset")?, size: number("BufferSize")? }
        }
        "psrp_fetch_file.ps1" => Plumbing::Stream { path: text("Path")?, size: number("BufferSize")? },
        _ => return None,
    }))
}

/// The `script` task's command without the temporary folder, which is new each time.
fn script_task(command: &str) -> String {
    static FOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[A-Za-z]:\\[^:]*?ansible-tmp-[^\\]*\\").expect("it is valid"));
    let command = command.trim_start_matches('&').trim_end_matches("; exit $LASTEXITCODE").trim();
    format!("script {}", FOLDER.replace_all(command, ""))
}

fn in_script(script: &str) -> Option<Plumbing> {
    let (has, text) = (|words| script.contains(words), |marker| after(script, marker));
    let number = |marker| text(marker)?.parse().ok();
    Some(if has("$stream.Seek($offset") && has("[DIR]") {
        Plumbing::Read {
            path: text("$path =")?,
            offset: number("$offset =")?,
            size: number("$buffer_size =")?,
        }
    } else if has("$fs = New-Object -TypeName System.IO.FileStream") && has("[DIR]") {
        Plumbing::Open { path: text("$path =")?, size: number("$buffer_size =")? }
    } else if has("$fs.Read($buffer, 0, $buffer_size)") {
        Plumbing::ReadOpened { offset: number("$fs.Seek(")? }
    } else if script == "$fs.Close()" {
        Plumbing::Print(String::new())
    } else if has("Remove-Item ") && has("ansible-tmp-") && has(" -Force") {
        Plumbing::Remove(text("Remove-Item ")?)
    } else if has("Write-Output '$res'") || script.starts_with("exit -not (Test-Path") {
        Plumbing::Exists(text("Test-Path -LiteralPath ").or_else(|| text("Test-Path "))?)
    } else if has("New-Item -Type Directory -Path $tmp_path") {
        Plumbing::MakeFolder(format!(
            r"{}\{}",
            text("ExpandEnvironmentVariables(")?,
            text("$tmp_path -Name")?
        ))
    } else if script.ends_with(&format!(r#"; echo "{PACKERS_GREETING}""#)) {
        Plumbing::Print(format!("{PACKERS_GREETING}\r\n"))
    } else if !has(ANSIBLES_ENDING) {
        return None;
    } else if has("(Get-Location).Path") {
        Plumbing::Print(paths::expanded(&format!("~{}", text(").Path + ").unwrap_or_default())))
    } else if has("LastBootUpTime") {
        Plumbing::BootTime
    } else if has("AutoLogonChecked' -ErrorAction Stop;") {
        Plumbing::Print(text("-ErrorAction Stop;")?)
    } else {
        return None;
    })
}

/// `win_reboot` is no module, but it is one to its user.
fn reboot(script: &str) -> Option<Request> {
    let call = ModuleCall {
        name: "win_reboot".to_owned(),
        arguments: Map::new(),
        is_check: false,
        is_secret: false,
    };
    (script.contains("shutdown.exe /r") && script.contains(ANSIBLES_ENDING)).then_some(Request::Module(call))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn launch(script: &str) -> String {
        let bytes: Vec<_> = script.encode_utf16().flat_map(u16::to_le_bytes).collect();
        format!("PowerShell -NoProfile {ANSIBLES_LAUNCH} {}", BASE64_STANDARD.encode(bytes))
    }

    fn compressed(manifest: &Value) -> String {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(manifest.to_string().as_bytes()).unwrap();
        BASE64_STANDARD.encode(packer.finish().unwrap())
    }

    #[test]
    fn a_command_may_be_encoded_twice() {
        assert_eq!(["é".to_owned(), launch("é"), launch(&launch("é"))].map(|line| readable(&line)), ["é"; 3]);
    }

    #[test]
    fn only_powershell_has_short_names_for_an_encoded_command() {
        for flag in ["-e", "-EC", "/enc", "-NoProfile -Encoded"] {
            assert_eq!(readable(&format!("powershell.exe {flag} \"aABpAA==\"")), "hi");
        }
        assert_eq!(readable("findstr -e aABpAA=="), "findstr -e aABpAA==");
        assert_eq!(readable(&launch(&format!("{NO_PROGRESS}hi"))), "hi");
    }

    #[test]
    fn a_job_is_found_in_the_manifests_of_2_16_and_2_19_and_2_22() {
        let arguments = json!({"data": "x", "_ansible_module_name": "win_ping", "_ansible_debug": false});
        let actions = |parameters| {
            json!({"actions": [
                {"name": "async_wrapper.ps1", "params": {"AsyncJid": "j1"}},
                {"name": "async_watchdog.ps1", "params": {"Timeout": 5}},
                {"name": "module_wrapper.ps1", "params": parameters},
            ]})
        };
        for manifest in [
            json!({"module_args": arguments, "actions": ["async_wrapper"], "async_jid": "j1", "async_timeout_sec": 5}).to_string(),
            actions(json!({"Variables": [{"Value": arguments}]})).to_string(),
            compressed(&actions(json!({"ArgumentJSON": arguments.to_string()}))),
        ] {
            let request = Request::read("", format!("wrapper\n\0\0\0\0\n{manifest}\n").as_bytes());
            let Request::Job(call, id, limit) = request else { panic!("{manifest}") };
            assert_eq!((call.to_string().as_str(), id.as_str(), limit.as_secs()), (r#"win_ping {"data":"x"}"#, "j1", 5));
        }
    }

    #[test]
    fn an_uploads_content_follows_its_manifest() {
        let manifest = json!({"actions": [{"name": "winrm_put_file.ps1", "params": {"Path": "a"}}]});
        let head = format!("wrapper\n\0\0\0\0\n{}\n\0\0\0\0", compressed(&manifest));
        assert_eq!(upload("", format!("{head}\naGk=\r\n").as_bytes()), Some(("a".to_owned(), head.len())));
        assert_eq!(upload("", &head.as_bytes()[..head.len() - 1]), None);
    }

    #[test]
    fn packers_greeting_is_echoed() {
        let script = r#"if (Test-Path variable:global:ProgressPreference){}; echo "WinRM connected.""#;
        assert_eq!(in_script(script), Some(Plumbing::Print("WinRM connected.\r\n".to_owned())));
    }

    #[test]
    fn a_users_own_commands_are_no_plumbing() {
        for script in
            ["shutdown.exe /r", "(gcim Win32_OperatingSystem).LastBootUpTime", "Remove-Item 'ansible-tmp-1'"]
        {
            assert!(
                matches!(Request::read(script, b"input\0\0\0\0{\0"), Request::Plain(text) if text == script)
            );
        }
        let ansibles = format!("Remove-Item 'C:\\it''s\\ansible-tmp-1' -Force -Recurse;\n{ANSIBLES_ENDING}");
        assert_eq!(in_script(&ansibles), Some(Plumbing::Remove(r"C:\it's\ansible-tmp-1".to_owned())));
    }
}
