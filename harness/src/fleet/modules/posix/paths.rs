//! The modules that work on files.
//!
//! The real host has files that no task made, so a module that needs such a file finds one, which holds the host's
//! name. Only `stat` and `find` keep to what is known, and so does every module for a path that a task removed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::{Value, json};

use super::{Account, Note, Outcome, Run, facts, file_name};
use crate::fleet::modules::files::{Content, Entry, Files, Kind, MOST_BYTES};

const MOST_LINKS: usize = 8;

pub(super) fn follow(account: &Account, files: &Files, path: &str) -> String {
    let mut path = account.path(path);
    for _ in 0..MOST_LINKS {
        let Some(Entry { kind: Kind::Link(target), .. }) = files.stat(&path) else { break };
        path = account.path(&if target.starts_with('/') {
            target.clone()
        } else {
            format!("{path}/../{target}")
        });
    }
    path
}

/// As `stat` and `find` give it.
fn describe(path: &str, entry: &Entry) -> Value {
    let is_link = matches!(entry.kind, Kind::Link(_));
    let mut stat = json!({
        "exists": true, "path": path, "mode": format!("{:04o}", entry.mode), "size": entry.size(),
        "isdir": entry.is_folder(), "isreg": entry.content().is_some(), "islnk": is_link,
        "ischr": false, "isblk": false, "isfifo": false, "issock": false,
        "uid": 0, "gid": 0, "pw_name": "root", "gr_name": "root", "inode": 1, "dev": 1, "nlink": 1,
        "atime": entry.modified as f64, "mtime": entry.modified as f64, "ctime": entry.modified as f64,
        "readable": true, "writeable": true, "executable": entry.mode & 0o111 != 0,
    });
    let bits = ["xoth", "woth", "roth", "xgrp", "wgrp", "rgrp", "xusr", "wusr", "rusr", "", "isgid", "isuid"];
    for (bit, name) in bits.into_iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        stat[name] = json!(entry.mode & (1 << bit) != 0);
    }
    if let Some(content) = entry.content() {
        stat["checksum"] = json!(content.checksum);
    }
    stat
}

fn state(entry: Option<&Entry>) -> &'static str {
    match entry.map(|entry| &entry.kind) {
        None => "absent",
        Some(Kind::File(_)) => "file",
        Some(Kind::Folder) => "directory",
        Some(Kind::Link(_)) => "link",
    }
}

impl Run<'_> {
    pub(super) fn stand_in(&self) -> Content {
        Content::of(format!("{}\n", self.account.host).as_bytes())
    }

    pub(super) fn is_removed(&self, path: &str) -> bool {
        let mut above = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        self.machine.files.stat(path).is_none()
            && above.any(|path| self.machine.noted(Note::Removed, path).is_some())
    }

    pub(super) fn remove(&mut self, path: &str) {
        self.machine.files.remove(path);
        self.machine.note(Note::Removed, path, true);
    }

    fn target(&self, path: &str) -> String {
        follow(self.account, &self.machine.files, path)
    }

    fn assumed(&self, path: &str) -> Option<Entry> {
        let content = || match path {
            "/etc/os-release" => Content::of(facts::OS_RELEASE.as_bytes()),
            _ => self.stand_in(),
        };
        let known = self.machine.files.stat(path).cloned();
        known.or_else(|| (!self.is_removed(path)).then(|| Entry::new(Kind::File(content()))))
    }

    /// Makes `path` what `kind` says, with the call's `mode` unless that is symbolic.
    fn make(&mut self, path: &str, kind: Kind) -> Value {
        let mode = self.call.arguments.get("mode").and_then(|mode| match mode {
            Value::String(text) => u32::from_str_radix(text.trim_start_matches("0o"), 8).ok(),
            _ => u32::try_from(mode.as_u64()?).ok(),
        });
        let (old, mut entry) = (self.machine.files.stat(path), Entry::new(kind));
        let kept_mode = old.filter(|_| state(old) == state(Some(&entry))).map(|old| old.mode);
        entry.mode = mode.or(kept_mode).unwrap_or(entry.mode) & 0o7777;
        let is_changed = old.is_none_or(|old| {
            old.mode != entry.mode
                || match (old.content(), entry.content()) {
                    (Some(old), Some(new)) => old.checksum != new.checksum,
                    _ => old.kind != entry.kind,
                }
        });
        let result = json!({
            "changed": is_changed, "path": path, "dest": path, "state": state(Some(&entry)),
            "mode": format!("{:04o}", entry.mode), "size": entry.size(), "uid": 0, "gid": 0,
            "owner": self.call.text(&["owner"]).unwrap_or("root"),
            "group": self.call.text(&["group"]).unwrap_or("root"),
        });
        if is_changed && !self.call.is_check {
            self.machine.files.insert(path, entry);
        }
        result
    }

    pub(super) fn stat(&self) -> Outcome {
        let path = self.account.path(self.need(&["path", "dest", "name"])?);
        let target = self.target(&path);
        let follows = self.call.flag("follow") == Some(true);
        let Some(entry) = self.machine.files.stat(if follows { &target } else { &path }) else {
            return Ok(json!({"changed": false, "stat": {"exists": false}}));
        };
        let mut stat = describe(&path, entry);
        if let Kind::Link(written) = &entry.kind {
            (stat["lnk_source"], stat["lnk_target"]) = (json!(target), json!(written));
        }
        Ok(json!({"changed": false, "stat": stat}))
    }

    pub(super) fn slurp(&self) -> Outcome {
        let source = self.need(&["src", "path"])?;
        let entry = self.assumed(&self.target(source)).ok_or_else(|| format!("file not found: {source}"))?;
        let content =
            entry.content().ok_or_else(|| format!("source is a directory and must be a file: {source}"))?;
        let bytes = content.bytes.as_ref().ok_or_else(|| {
            format!(
                "a simulated host keeps {} MiB of content, and had no room for {source}",
                MOST_BYTES >> 20
            )
        })?;
        Ok(json!({"content": BASE64_STANDARD.encode(bytes), "source": source, "encoding": "base64"}))
    }

    pub(super) fn file(&mut self) -> Outcome {
        let mut path = self.account.path(self.need(&["path", "dest", "name"])?);
        let wanted = self.call.text(&["state"]);
        if !matches!(wanted, Some("absent" | "link" | "hard")) {
            path = self.target(&path);
        }
        if let Some(name) = self.call.text(&["_original_basename"]).filter(|_| self.is_folder(&path)) {
            path = self.target(&format!("{path}/{name}"));
        }
        let known = self.machine.files.stat(&path);
        if self.call.arguments.contains_key("_diff_peek") {
            let is_text = self.machine.files.get(&path).is_some_and(|bytes| !bytes.contains(&0));
            return Ok(json!({
                "changed": false, "path": path, "state": state(known), "size": known.map(Entry::size),
                "appears_binary": !is_text,
            }));
        }
        let (exists, absent) = (known.is_some(), || format!("file ({path}) is absent, cannot continue"));
        let kind = match wanted {
            Some("absent") => {
                if !self.call.is_check {
                    self.remove(&path);
                }
                return Ok(json!({"changed": exists, "path": path, "state": "absent"}));
            }
            Some("directory") => Kind::Folder,
            Some("link") => Kind::Link(self.need(&["src"])?.to_owned()),
            Some("hard") => self.assumed(&self.target(self.need(&["src"])?)).ok_or_else(absent)?.kind,
            Some("touch") => known.map_or(Kind::File(Content::of(b"")), |known| known.kind.clone()),
            _ => self.assumed(&path).ok_or_else(absent)?.kind,
        };
        let mut result = self.make(&path, kind);
        if wanted == Some("touch") {
            result["changed"] = json!(true);
        }
        Ok(result)
    }

    fn is_folder(&self, path: &str) -> bool {
        self.machine.files.stat(path).is_some_and(Entry::is_folder)
    }

    pub(super) fn copy(&mut self) -> Outcome {
        let (source, dest) = (self.target(self.need(&["src"])?), self.need(&["dest"])?);
        let is_remote = self.call.flag("remote_src") == Some(true);
        let entry = if is_remote { self.assumed(&source) } else { self.machine.files.stat(&source).cloned() };
        let entry = entry.ok_or_else(|| format!("Source {source} not found"))?;
        let checksum = entry.content().map(|content| content.checksum.clone());
        if self.call.text(&["checksum"]).is_some_and(|sent| Some(sent) != checksum.as_deref()) {
            return Err("Copied file does not match the expected checksum. Transfer failed.".to_owned());
        }
        let name = self.call.text(&["_original_basename"]).unwrap_or(file_name(&source));
        let path = match dest.ends_with('/') || self.is_folder(&self.target(dest)) {
            true => self.account.path(&format!("{}/{name}", self.target(dest))),
            false if self.call.flag("follow") == Some(true) => self.target(dest),
            false => self.account.path(dest),
        };
        // The module moves what was uploaded, so a second run of it finds no source.
        if !is_remote && !self.call.is_check {
            self.machine.files.remove(&source);
        }
        let mut result = self.make(&path, entry.kind);
        (result["src"], result["checksum"]) = (json!(source), json!(checksum));
        Ok(result)
    }

    pub(super) fn find(&self) -> Value {
        let patterns = self.list(&["patterns", "pattern"]);
        // The action `reboot` looks for its program.
        if let [program @ ("shutdown" | "reboot" | "systemctl")] = patterns[..] {
            let found = describe(&format!("/sbin/{program}"), &Entry::new(Kind::File(self.stand_in())));
            return json!({"changed": false, "files": [found], "matched": 1, "examined": 1});
        }
        let expression = |pattern: &&str| match self.call.flag("use_regex") {
            Some(true) => format!("^(?:{pattern})"),
            _ => format!("^{}$", regex::escape(pattern).replace("\\*", ".*").replace("\\?", ".")),
        };
        let names = Regex::new(&patterns.iter().map(expression).collect::<Vec<_>>().join("|"));
        let (wanted, mut files) = (self.call.text(&["file_type"]).unwrap_or("file"), Vec::new());
        for folder in self.list(&["paths", "path", "name"]).into_iter().map(|folder| self.target(folder)) {
            for (name, entry) in self.machine.files.below(&folder) {
                if (self.call.flag("recurse") == Some(true) || !name.contains('/'))
                    && ["any", state(Some(entry))].contains(&wanted)
                    && names.as_ref().is_ok_and(|names| names.is_match(file_name(name)))
                {
                    files.push(describe(&self.account.path(&format!("{folder}/{name}")), entry));
                }
            }
        }
        json!({"changed": false, "matched": files.len(), "examined": files.len(), "files": files})
    }

    pub(super) fn tempfile(&mut self) -> Value {
        self.machine.temporary_files += 1;
        let [folder, prefix, suffix] = [("path", "/tmp"), ("prefix", "ansible."), ("suffix", "")]
            .map(|(key, usual)| self.call.text(&[key]).unwrap_or(usual));
        let path =
            self.account.path(&format!("{folder}/{prefix}{:08}{suffix}", self.machine.temporary_files));
        let is_folder = self.call.text(&["state"]) == Some("directory");
        self.make(&path, if is_folder { Kind::Folder } else { Kind::File(Content::of(b"")) })
    }
}
