//! `flakeline init`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use flakeline_reports::text::counted;
use flakeline_scenarios::catalogue;
use flakeline_scenarios::diagnostic::Origin;
use flakeline_scenarios::document::{Document, Overrides};
use flakeline_scenarios::inline::Inline;
use flakeline_scenarios::source::Source;
use flakeline_scenarios::template;

use super::exec::set_flag;
use crate::clients::listing::AnsibleInventory;
use crate::controller::out::create_new;
use crate::exit::{Exit, Located, say};
use crate::os::shell::quoted;

const PLAYBOOKS: [&str; 5] = ["site.yml", "site.yaml", "playbook.yml", "playbook.yaml", "main.yml"];
const NO_PLAYBOOK: &str = "# options.playbook = \"site.yml\"   # without one, each host runs `hostname`\n";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  flakeline init\n  flakeline init --from quickstart mine.toml\n  flakeline init --inventory inventory"
)]
pub struct Args {
    /// The file to write, which must not exist [default: scenario.toml, or NAME.toml]
    file: Option<PathBuf>,
    /// Copy this scenario from the catalogue
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// Write a scenario that runs a playbook on this Ansible inventory's hosts, simulated
    #[arg(long, value_name = "FILE", conflicts_with = "from")]
    inventory: Option<String>,
    /// Keep only the inventory's hosts that match this Ansible pattern
    #[arg(long, value_name = "PATTERN", requires = "inventory")]
    limit: Option<String>,
}

/// The scenario for the Ansible repository in the current folder, to be saved at `path`.
fn for_inventory(inventory: &str, limit: Option<&String>, path: &Path) -> Result<String> {
    let source = Source::default();
    let playbook = PLAYBOOKS.into_iter().find(|name| Path::new(name).is_file());
    let mut tree = Inline::default();
    tree.set("client.stack", "ansible", "init").within(&source)?;
    tree.set("hosts.inventory", inventory, &format!("--inventory {inventory}")).within(&source)?;
    set_flag(&mut tree, "hosts.limit", "limit", limit).within(&source)?;
    let overrides = Overrides { lister: Some(AnsibleInventory::beside(&source)), ..Overrides::default() };
    let plan = Document::new(tree.0).resolve(&overrides).within(&source)?.variants.remove(0).plan;
    let count = |kind: &str| {
        let groups = plan.groups.iter().filter(|group| group.server.kind() == kind);
        groups.map(|group| group.names.len() as u64).sum()
    };
    let hosts =
        format!("{} and {}", counted(count("ssh"), "SSH host"), counted(count("winrm"), "WinRM host"));

    // TOML takes JSON's strings.
    let line = |key: &str, value: &str| format!("{key} = {}\n", serde_json::Value::from(value));
    let here = std::env::current_dir()?;
    let is_elsewhere = std::path::absolute(path)?.parent() != Some(&here);
    Ok(template::fill(catalogue::INVENTORY_STARTER, |name| match name {
        "directory" => {
            Some(if is_elsewhere { line("directory", &here.to_string_lossy()) } else { String::new() })
        }
        "hosts" => Some(hosts.clone()),
        "inventory" => Some(line("inventory", inventory)),
        "limit" => Some(limit.map_or("# limit = \"web\"\n".to_owned(), |limit| line("limit", limit))),
        "playbook" => Some(playbook.map_or(NO_PLAYBOOK.to_owned(), |name| line("options.playbook", name))),
        _ => None,
    }))
}

pub fn main(args: &Args) -> Result<Exit> {
    let path = args
        .file
        .clone()
        .unwrap_or_else(|| format!("{}.toml", args.from.as_deref().unwrap_or("scenario")).into());
    let text = match (&args.from, &args.inventory) {
        (None, None) => catalogue::STARTER.to_owned(),
        (None, Some(inventory)) => for_inventory(inventory, args.limit.as_ref(), &path)?,
        (Some(name), _) => {
            let unknown = Origin::Nowhere.problem(format!("the catalogue has no `{name}`"));
            let found = catalogue::find(name)
                .ok_or_else(|| unknown.suggest(name, catalogue::ENTRIES.iter().map(|(name, _)| name)));
            found.within(&Source::default())?.text
        }
    };
    create_new(&path, &text)?;
    say(format_args!("Wrote {0}. Run it with:\n  flakeline run {0}\n", quoted(&path.to_string_lossy())));
    Ok(Exit::Pass)
}
