//! The Windows modules that work on files.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::paths::{expanded, is_standard_folder, key, last_part};
use crate::fleet::modules::files::{Content, Entry, Files, Kind, MOST_BYTES};
use crate::fleet::modules::{ModuleCall, failed};

/// Of one archive, which is unpacked on the thread that serves every host.
const MOST_UNPACKED: u64 = 4 * MOST_BYTES as u64;

fn look(files: &Files, path: &str) -> Option<Entry> {
    files.stat(&key(path)).cloned().or_else(|| is_standard_folder(path).then(|| Entry::new(Kind::Folder)))
}

fn is_folder(files: &Files, path: &str) -> bool {
    look(files, path).is_some_and(|entry| entry.is_folder())
}

pub(super) fn stat(files: &Files, call: &ModuleCall) -> Value {
    let path = expanded(call.text(&["path", "dest", "name"]).unwrap_or_default());
    let Some(entry) = look(files, &path) else { return json!({"changed": false, "stat": {"exists": false}}) };
    let (name, is_folder, time) = (last_part(&path), entry.is_folder(), entry.modified);
    let mut stat = json!({
        "exists": true, "path": path, "filename": name, "isdir": is_folder, "isreg": !is_folder, "size": 0,
        "attributes": if is_folder { "Directory" } else { "Archive" }, "isarchive": !is_folder,
        "ishidden": false, "isjunction": false, "islnk": false, "isreadonly": false, "isshared": false,
        "nlink": 1, "hlnk_targets": [], "owner": r"BUILTIN\Administrators",
        "creationtime": time, "lastaccesstime": time, "lastwritetime": time,
    });
    if let Some(content) = entry.content() {
        (stat["size"], stat["checksum"]) = (content.size.into(), content.checksum.as_str().into());
        stat["extension"] = name.rfind('.').map_or("", |dot| &name[dot..]).into();
    }
    json!({"changed": false, "stat": stat})
}

pub(super) fn file(files: &mut Files, call: &ModuleCall) -> Value {
    let path = call.text(&["path", "dest", "name"]).unwrap_or_default();
    let (old, state) = (look(files, path), call.text(&["state"]).unwrap_or_default());
    let changed = match (state, &old) {
        ("directory", Some(old)) if !old.is_folder() => {
            return failed(format!("path {path} is not a directory"));
        }
        ("file", Some(old)) if old.is_folder() => return failed(format!("path {path} is not a file")),
        ("touch", _) | ("directory", None) | ("absent", Some(_)) => true,
        _ => false,
    };
    match state {
        _ if call.is_check || !changed => {}
        "absent" => drop(files.remove(&key(path))),
        "directory" => files.make_folder(&key(path)),
        _ => files.insert(&key(path), Entry::new(old.map_or(Kind::File(Content::of(b"")), |old| old.kind))),
    }
    json!({"changed": changed})
}

pub(super) fn temporary(files: &mut Files, call: &ModuleCall) -> Value {
    let given = |name, usual| call.text(&[name]).unwrap_or(usual);
    let folder = expanded(call.text(&["path", "dest"]).unwrap_or("%TEMP%"));
    let named =
        |number: u32| format!(r"{folder}\{}{number:08}{}", given("prefix", "ansible."), given("suffix", ""));
    let path = (0..u32::MAX).map(named).find(|path| files.stat(&key(path)).is_none()).unwrap_or_default();
    let state = given("state", "file");
    if !call.is_check {
        files.insert(
            &key(&path),
            Entry::new(if state == "file" { Kind::File(Content::of(b"")) } else { Kind::Folder }),
        );
    }
    json!({"changed": true, "state": state, "path": path})
}

/// A file that nothing has written holds the host's name, since the real host may well have it.
pub(super) fn slurp(files: &Files, call: &ModuleCall, host: &str) -> Value {
    let path = call.text(&["src", "path"]).unwrap_or_default();
    let bytes = match look(files, path).map(|entry| entry.kind) {
        None => format!("{host}\r\n").into(),
        Some(Kind::File(Content { bytes: Some(bytes), .. })) => bytes,
        Some(Kind::File(_)) => {
            return failed(format!("The simulated host had no room for the content of {path}"));
        }
        Some(Kind::Folder | Kind::Link(_)) => return failed(format!("Path {path} is a directory")),
    };
    json!({"changed": false, "encoding": "base64", "content": BASE64_STANDARD.encode(bytes), "source": path})
}

/// `win_copy`'s action asks what differs, uploads that as one file or as an archive, and has it put in place.
pub(super) fn copy(files: &mut Files, call: &ModuleCall) -> Value {
    let [source, dest] = ["src", "dest"].map(|name| call.text(&[name]).unwrap_or_default());
    let forces = call.flag("force") != Some(false);
    let mode = call.text(&["_copy_mode"]);
    if mode == Some("query") {
        let lacking = |list: &str| -> Value {
            let differs = |item: &&Value| match look(
                files,
                &format!("{dest}/{}", item["dest"].as_str().unwrap_or_default()),
            ) {
                Some(old) => forces && old.content().is_some_and(|old| item["checksum"] != old.checksum),
                None => true,
            };
            call.arguments
                .get(list)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
                .filter(differs)
                .cloned()
                .collect()
        };
        return json!({"changed": false, "files": lacking("files"), "directories": lacking("directories"), "symlinks": []});
    }
    if mode == Some("explode") {
        // An archive that the host had no room for leaves nothing behind.
        files.get(&key(source)).and_then(|archive| unpack(files, &archive, dest));
        return json!({"changed": true});
    }
    let entry = look(files, source).unwrap_or_else(|| Entry::new(Kind::File(Content::of(b""))));
    let goes_inside = match entry.is_folder() {
        true => !source.ends_with(['\\', '/']),
        false => dest.ends_with(['\\', '/']) || is_folder(files, dest),
    };
    let name = call.text(&["_original_basename"]).unwrap_or(last_part(source));
    let dest =
        if goes_inside { format!(r"{}\{name}", dest.trim_end_matches(['\\', '/'])) } else { dest.to_owned() };
    let mut result = json!({"changed": false, "dest": dest});
    if let Some(content) = entry.content() {
        (result["size"], result["checksum"]) = (content.size.into(), content.checksum.as_str().into());
    }
    let source = key(source);
    let below = files.below(&source).map(|(name, entry)| (format!("{}/{name}", key(&dest)), entry.clone()));
    let copies: Vec<_> = [(key(&dest), entry)].into_iter().chain(below).collect();
    for (path, entry) in copies {
        let checksum = |entry: &Entry| entry.content().map(|content| content.checksum.clone());
        if files.stat(&path).is_none_or(|old| forces && checksum(old) != checksum(&entry)) {
            result["changed"] = true.into();
            if !call.is_check {
                files.insert(&path, entry);
            }
        }
    }
    result
}

/// The action writes each name in base64, and deflates each file.
fn unpack(files: &mut Files, archive: &[u8], dest: &str) -> Option<()> {
    let (archive, mut room) = (rawzip::ZipArchive::from_slice(archive).ok()?, MOST_UNPACKED);
    let mut members = archive.entries();
    while let Some(member) = members.next_entry().ok()? {
        let name = member.file_path();
        let name =
            name.as_bytes().strip_suffix(b"/").filter(|name| name.len() % 4 == 0).unwrap_or(name.as_bytes());
        let path = key(&format!("{dest}/{}", String::from_utf8_lossy(&BASE64_STANDARD.decode(name).ok()?)));
        if member.mode().value() & libc::S_IFMT == libc::S_IFDIR {
            files.make_folder(&path);
        } else {
            let (packed, mut bytes) = (archive.get_entry(member.wayfinder()).ok()?.data(), Vec::new());
            room -=
                flate2::bufread::DeflateDecoder::new(packed).take(room).read_to_end(&mut bytes).ok()? as u64;
            files.put(&path, Content::of(&bytes));
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::super::Machine;
    use super::super::tests::perform;
    use super::*;

    #[test]
    fn a_copied_file_is_found_under_any_spelling_and_is_not_asked_for_again() {
        let (machine, content) = (&mut Machine::default(), Content::of(b"hi"));
        let query = json!({"_copy_mode": "query", "dest": "C:/ProgramData", "files": [{"dest": "A.txt", "checksum": content.checksum}]});
        assert_eq!(perform(machine, "win_copy", query.clone())["files"], query["files"]);
        machine.files.put(&key(r"%TEMP%\source"), content);
        let single =
            json!({"src": r"%temp%\source", "dest": r"C:\ProgramData", "_original_basename": "A.txt"});
        assert_eq!(perform(machine, "win_copy", single)["dest"], r"C:\ProgramData\A.txt");
        assert_eq!(perform(machine, "win_copy", query)["files"], json!([]));
        assert_eq!(perform(machine, "win_stat", json!({"path": r"%ProgramData%\\a.TXT"}))["stat"]["size"], 2);
        assert_eq!(perform(machine, "slurp", json!({"src": "c:/programdata/a.txt"}))["content"], "aGk=");
    }

    #[test]
    fn a_folder_is_made_copied_and_removed_once_each() {
        let machine = &mut Machine::default();
        for (module, arguments) in [
            ("win_file", json!({"path": r"D:\a\b", "state": "directory"})),
            ("win_copy", json!({"_copy_mode": "remote", "src": r"D:\a", "dest": r"E:\"})),
            ("win_file", json!({"path": r"E:\a\b", "state": "absent"})),
        ] {
            assert_eq!(
                [(); 2].map(|()| perform(machine, module, arguments.clone())["changed"].take()),
                [true, false]
            );
        }
    }
}
