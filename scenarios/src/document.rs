//! A scenario as written, and its variants once they are resolved.

use std::path::PathBuf;
use std::sync::Arc;

use flakeline_reports::gate::Verdict;
use serde_json::json;

use crate::keys::form::{self, Form, Shape};
use crate::keys::{self, Key, Keys, Slot};
use crate::plan::inventory::{self, Lister};
use crate::plan::{self, Plan};
use crate::syntax::diagnostic::{Diagnostic, Origin, Result};
use crate::syntax::read::{self, Table};
use crate::syntax::source::Source;
use crate::syntax::tree::{Entry, Node, Value};
use crate::syntax::variants::{Params, merge, typed_like};

pub const VERSION: u64 = 1;
const MOST_VARIANTS: usize = 100;
/// Of all the resolved variants, which must fit the first line of a history.
const LARGEST_RESOLVED: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct Document {
    pub root: Node,
    /// The scenario's name if it gives none.
    fallback_name: String,
    /// The folder of the scenario's file. Empty for the current directory.
    beside: PathBuf,
}

/// What the command line changes.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// Each param's name and value, and the argument that gave them.
    pub params: Vec<(String, String, Origin)>,
    pub operations: Option<u64>,
    /// The variants to keep. None keeps all.
    pub variants: Vec<String>,
    /// Without one, a group with an `inventory` must list its `names`.
    pub lister: Option<Arc<dyn Lister>>,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    pub about: String,
    /// Where relative paths start, if not beside the file. It may itself be relative to the file.
    pub directory: Option<String>,
    pub variants: Vec<Variant>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub name: String,
    pub about: String,
    pub expect: Option<Verdict>,
    pub plan: Plan,
}

impl Variant {
    /// A copy whose plan `edit` has changed, if the result is still a valid scenario.
    pub fn edited(&self, edit: impl FnOnce(&mut Plan)) -> Result<Self> {
        let mut variant = self.clone();
        edit(&mut variant.plan);
        variant.plan.check().map(|()| variant)
    }
}

/// What a file says about itself.
#[derive(Clone, Debug, Default)]
pub struct Heading {
    pub name: Option<String>,
    pub about: String,
    pub directory: Option<String>,
}

impl Heading {
    fn keys(&mut self, keys: &mut Keys<'_>) {
        keys.key(
            "version",
            "The version of the format: 1.",
            form::count(1..=u64::MAX),
            Slot::Optional(&mut Some(VERSION)),
        );
        keys.key(
            "name",
            "The name in reports. The file's name by default.",
            form::label(),
            Slot::Optional(&mut self.name),
        );
        keys.key("about", "What the scenario shows.", form::text(), Slot::Or(&mut self.about, String::new()));
        let about = "Where clients and servers start. The file's folder by default.";
        keys.key("directory", about, form::text(), Slot::Optional(&mut self.directory));
    }

    /// The text of a scenario file that gives `plan`.
    pub fn file(mut self, plan: &Plan) -> std::result::Result<String, toml::ser::Error> {
        toml::to_string(&keys::write(|keys| {
            self.keys(keys);
            plan.clone().keys(keys);
        }))
    }
}

fn verdict() -> Form<'static, Verdict> {
    form::choice([("pass", Verdict::Pass), ("fail", Verdict::Fail), ("inconclusive", Verdict::Inconclusive)])
}

/// The keys that a scenario and its variants both have. Resolving takes the first two out of the tree.
fn overridable_keys() -> Vec<Key> {
    let expect =
        Key { name: "expect", about: "The verdict that counts as passing.", shape: verdict().shape() };
    let params = Key {
        name: "params",
        about: "Values for {placeholders}, which --set can change.",
        shape: Shape::AnyTable,
    };
    [vec![expect, params], keys::describe(|keys| Plan::default().keys(keys))].concat()
}

fn variant_keys() -> Vec<Key> {
    [vec![Key { name: "about", about: "What the variant shows.", shape: Shape::Text }], overridable_keys()]
        .concat()
}

pub(crate) fn scenario_keys() -> Vec<Key> {
    let variants = Key {
        name: "variants",
        about: "Overrides that run one after the other, with the same seed.",
        shape: Shape::Map(Box::new(Shape::Table("variant", variant_keys()))),
    };
    [keys::describe(|keys| Heading::default().keys(keys)), overridable_keys(), vec![variants]].concat()
}

/// The plan that `Plan::to_json` wrote, or that of any other scenario's first variant.
pub fn read_plan(json: &serde_json::Value) -> Result<Plan> {
    Ok(Document::from_json(json).resolve(&Overrides::default())?.variants.remove(0).plan)
}

impl Document {
    pub fn parse(source: &Source) -> Result<Self> {
        let stem = std::path::Path::new(&source.name).file_stem().unwrap_or_default();
        Ok(Self {
            root: Node::parse(&source.text)?,
            fallback_name: stem.to_string_lossy().into_owned(),
            beside: source.directory.clone().unwrap_or_default(),
        })
    }

    pub fn new(root: Node) -> Self {
        Self { root, fallback_name: "scenario".to_owned(), beside: PathBuf::new() }
    }

    /// The same file, with another tree.
    pub fn with_root(self, root: Node) -> Self {
        Self { root, ..self }
    }

    pub fn from_json(json: &serde_json::Value) -> Self {
        Self::new(Node::from_json(json, &Origin::Nowhere))
    }

    pub fn resolve(&self, overrides: &Overrides) -> Result<Scenario> {
        if let Some(version) = self.root.get("version")
            && read::count(1..=u64::MAX)(version)? > VERSION
        {
            return Err(version
                .origin
                .problem(format!("this Flakeline reads scenarios up to version {VERSION}"))
                .help("upgrade Flakeline"));
        }
        let top = Table::with_keys(&self.root, "the scenario", &keys::names_of(&scenario_keys()))?;
        let mut base = self.root.clone();
        let listed = base.remove("variants");
        self.set_params(&mut base, overrides)?;

        let default = [Entry {
            key: "default".to_owned(),
            origin: Origin::Nowhere,
            node: Node::from_json(&json!({}), &Origin::Nowhere),
        }];
        let entries = listed
            .as_ref()
            .map(|node| Table::open(node, "[variants]"))
            .transpose()?
            .map(|table| table.entries);
        let entries = entries.filter(|entries| !entries.is_empty()).unwrap_or(&default);
        if let Some(excess) = entries.get(MOST_VARIANTS) {
            return Err(excess
                .origin
                .problem(format!("a scenario has at most {MOST_VARIANTS} variants"))
                .help("split it in two"));
        }
        if let Some(name) =
            overrides.variants.iter().find(|name| entries.iter().all(|entry| entry.key != **name))
        {
            let problem = Origin::flag(format!("--variant {name}"))
                .problem(format!("the scenario has no variant `{name}`"));
            return Err(problem.suggest(name, entries.iter().map(|entry| &entry.key)));
        }

        let mut heading = Heading::default();
        keys::read(&top, |keys| heading.keys(keys))?;
        let mut scenario = Scenario {
            name: heading.name.unwrap_or(self.fallback_name.clone()),
            about: heading.about.trim().to_owned(),
            directory: heading.directory,
            variants: Vec::new(),
            warnings: Vec::new(),
        };
        let mut size = 0;
        for entry in entries {
            let mut warnings = Vec::new();
            // Even the ones that will not run: a mistake should not wait for the day that they do.
            let mut variant = resolve_variant(&base, entry, overrides, &mut warnings)?;
            let directory = self.beside.join(scenario.directory.as_deref().unwrap_or_default());
            plan::hosts::routes::read_files(&mut variant.plan.groups, &variant.plan.files, &directory)?;
            size += variant.plan.to_json().to_string().len();
            if size > LARGEST_RESOLVED {
                let problem =
                    entry.origin.problem("written out in full, the variants come to more than 32 MiB");
                return Err(
                    problem.help("split the scenario, or keep large files beside it and not in [files]")
                );
            }
            if overrides.variants.is_empty() || overrides.variants.contains(&variant.name) {
                warnings.retain(|warning| !scenario.warnings.contains(warning));
                scenario.warnings.extend(warnings);
                scenario.variants.push(variant);
            }
        }
        Ok(scenario)
    }

    /// The default of each param.
    pub fn params(&self) -> &[Entry] {
        match self.root.get("params").map(|node| &node.value) {
            Some(Value::Table(entries)) => entries,
            _ => &[],
        }
    }

    fn set_params(&self, base: &mut Node, overrides: &Overrides) -> Result<()> {
        for (name, value, origin) in &overrides.params {
            let Some(default) = self.params().iter().find(|entry| entry.key == *name) else {
                let problem = origin.problem(format!("the scenario has no param `{name}`"));
                return Err(problem.suggest(name, self.params().iter().map(|entry| &entry.key)));
            };
            let value = typed_like(&default.node, value, origin).to_json();
            merge(base, &Node::from_json(&json!({"params": {name: value}}), origin))?;
        }
        Ok(())
    }
}

fn resolve_variant(
    base: &Node,
    entry: &Entry,
    overrides: &Overrides,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Variant> {
    read::label(&entry.key, &entry.origin)?;
    let own = Table::with_keys(&entry.node, "a variant", &keys::names_of(&variant_keys()))?;
    let about = own.get("about", read::text)?.unwrap_or_default().trim().to_owned();
    let declared = Params::new(base.get("params")).map(|_| base.get("params"))?;
    for param in
        own.get("params", |node| Table::open(node, "`params`"))?.map_or(&[][..], |table| table.entries)
    {
        if declared.and_then(|declared| declared.get(&param.key)).is_none() {
            let known = declared
                .map(|node| Table::open(node, ""))
                .transpose()?
                .map_or(&[][..], |table| table.entries);
            let problem = param.origin.problem(format!("[params] has no `{}` to override", param.key));
            return Err(problem.suggest(&param.key, known.iter().map(|entry| &entry.key)));
        }
    }

    let mut root = base.clone();
    merge(&mut root, &entry.node)?;
    if let Some(operations) = overrides.operations {
        let origin = Origin::flag(format!("--operations {operations}"));
        merge(&mut root, &Node::from_json(&json!({"load": {"operations": operations}}), &origin))?;
    }
    let params = root.remove("params");
    root.remove("about");
    let directory = root.remove("directory").and_then(|node| node.scalar());
    Params::new(params.as_ref())?.apply(&mut root)?;
    let expectation = root.remove("expect");
    let expect = expectation.as_ref().map(|node| verdict().read(node)).transpose()?;

    let param_names: Vec<&str> = match params.as_ref().map(|node| &node.value) {
        Some(Value::Table(entries)) => entries.iter().map(|entry| entry.key.as_str()).collect(),
        _ => Vec::new(),
    };
    warnings.extend(inventory::expand(&mut root, directory.as_deref(), overrides.lister.as_deref())?);
    let plan = Plan::read(&root)?;
    warnings.extend(plan::slips::find(&plan, &root, &param_names));
    if let Some(node) = expectation.filter(|_| expect == Some(Verdict::Fail) && plan.gate.limits.is_empty()) {
        let problem = node.origin.problem("with no limit in [gate], a run cannot fail as expected");
        warnings.push(problem.help("add one, such as max_failures = 0"));
    }
    Ok(Variant { name: entry.key.clone(), about, expect, plan })
}
