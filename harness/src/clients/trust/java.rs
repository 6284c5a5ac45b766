//! Java reads no bundle. It has a key store: the one that a system property names, or else its installation's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use flakeline_scenarios::plan::stacks::Stack;

use super::{Env, Site, cover, existing, keystore, variable};

use crate::os::output::JAVA_STORES;
use crate::os::process::find_program;

/// The variables that give every JVM options. A later one outranks an earlier one.
const OPTIONS: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];
const STORE: &str = "-Djavax.net.ssl.trustStore=";
const PASSWORD: &str = "-Djavax.net.ssl.trustStorePassword=";
const USUAL_PASSWORD: &str = "changeit";

#[derive(Default)]
pub(super) struct Java {
    /// Our copy of each store that the user's options name.
    named: BTreeMap<String, PathBuf>,
    /// Our copy of the installation's store, where it cannot be mounted in its place.
    usual: Option<PathBuf>,
}

impl Java {
    pub fn new(site: &Site<'_>, envs: &[Vec<(String, String)>], authority: &[u8]) -> Result<Self> {
        let mut this = Self::default();
        let commands = site.plan.commands().map(|command| command.words[0].as_str());
        let programs: Vec<_> =
            commands.chain(site.plan.client.stack().and_then(Stack::jvm)).map(site.fill).collect();
        if programs.is_empty() {
            return Ok(this);
        }
        let mut homes = Vec::new();
        for env in envs {
            let launchers = programs.iter().map(String::as_str).filter(|program| program.ends_with("/java"));
            let found =
                launchers.chain(["java"]).filter_map(|program| find_program(program, env, Path::new(".")));
            homes.extend(
                found.filter_map(|java| Some(java.canonicalize().ok()?.parent()?.parent()?.to_owned())),
            );
            homes.extend(variable(env, "JAVA_HOME").map(PathBuf::from));
        }
        homes.extend(existing(
            fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path()),
        ));

        let mut numbers = 0..;
        let mut extend = |store: &Path, password: &str| {
            let copy = site.scratch.path(format!("{JAVA_STORES}{}", numbers.next().unwrap_or(0)));
            let bytes = fs::read(store)?;
            match keystore::with_certificate(&bytes, password, authority) {
                Some(extended) => fs::write(&copy, extended)?,
                None => {
                    fs::write(&copy, bytes)?;
                    import(&homes, &copy, password, &(site.fill)("{ca}"))?;
                }
            }
            anyhow::Ok(copy)
        };
        // A store that resists must not stop a run, whose client may have nothing to do with Java.
        let mut extend = |store: &Path, password: &str| {
            let tell = |error: &anyhow::Error| {
                let store = store.display();
                site.recorder.notice(&format!("Java will not trust the run's CA through {store}: {error:#}"));
            };
            extend(store, password).inspect_err(tell).ok()
        };

        for env in envs {
            let password =
                property(env, PASSWORD).map_or(USUAL_PASSWORD.to_owned(), |(_, password)| password);
            if let Some((_, store)) =
                property(env, STORE).filter(|(_, store)| !this.named.contains_key(store))
            {
                this.named.extend(extend(Path::new(&store), &password).map(|copy| (store, copy)));
            }
        }
        let mut stores = homes.iter().filter_map(|home| store_of(home));
        if site.can_mount {
            for store in stores.collect::<BTreeSet<_>>() {
                extend(&store, USUAL_PASSWORD).map(|copy| cover(&store, &copy)).transpose()?;
            }
        } else {
            this.usual = stores.next().and_then(|store| extend(&store, USUAL_PASSWORD));
        }
        Ok(this)
    }

    /// The user's options with ours at the end, if a command with `env` needs any.
    pub fn variable(&self, env: &Env) -> Option<(String, String)> {
        let (name, copy) = match property(env, STORE) {
            Some((name, store)) => (name, self.named.get(&store)?),
            None => (OPTIONS[0], self.usual.as_ref()?),
        };
        let options = format!("{} {STORE}\"{}\"", variable(env, name).unwrap_or_default(), copy.display());
        Some((name.to_owned(), options.trim_start().to_owned()))
    }
}

/// The store that an installation uses. Java 8 keeps it under `jre`.
fn store_of(home: &Path) -> Option<PathBuf> {
    let folders = ["lib/security", "jre/lib/security"].map(|folder| home.join(folder));
    let mut stores =
        folders.iter().flat_map(|folder| ["jssecacerts", "cacerts"].map(|name| folder.join(name)));
    stores.find_map(|store| store.canonicalize().ok())
}

/// The value that the options give last after `prefix`, and the variable that it is in.
fn property(env: &Env, prefix: &str) -> Option<(&'static str, String)> {
    OPTIONS.into_iter().rev().find_map(|name| {
        let options = split(&variable(env, name)?);
        options.iter().rev().find_map(|option| Some((name, option.strip_prefix(prefix)?.to_owned())))
    })
}

/// As a JVM does: at white space outside either kind of quotes, with no escapes.
fn split(options: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for character in options.chars() {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (None, _) if character.is_whitespace() => words.push(String::new()),
            (Some(open), _) if open == character => quote = None,
            _ => words.last_mut().into_iter().for_each(|word| word.push(character)),
        }
    }
    words
}

/// Starts a JVM, so it is kept for the stores that are encrypted.
fn import(homes: &[PathBuf], store: &Path, password: &str, certificate: &str) -> Result<()> {
    let keytool = homes.iter().map(|home| home.join("bin/keytool")).find(|keytool| keytool.is_file());
    let mut command = Command::new(keytool.context("there is no `keytool`")?);
    command.args([
        "-importcert",
        "-noprompt",
        "-alias",
        "flakeline",
        "-storepass:env",
        "PASSWORD",
        "-file",
        certificate,
    ]);
    let output =
        command.arg("-keystore").arg(store).env("PASSWORD", password).stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout).trim());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_store_follows_the_users_options_in_the_variable_that_wins() {
        let java =
            Java { named: [("/my store".to_owned(), "/copy".into())].into(), usual: Some("/usual".into()) };
        let env = |values: [&str; 3]| -> Vec<_> {
            OPTIONS.into_iter().map(str::to_owned).zip(values.map(str::to_owned)).collect()
        };
        assert_eq!(
            java.variable(&env(["-Xmx1g", "", ""])),
            Some((OPTIONS[0].to_owned(), format!("-Xmx1g {STORE}\"/usual\"")))
        );
        let own = format!("{STORE}/other {STORE}'/my store' -ea");
        assert_eq!(
            java.variable(&env([&format!("{STORE}/loses"), &own, ""])),
            Some((OPTIONS[1].to_owned(), format!("{own} {STORE}\"/copy\"")))
        );
    }
}
