//! A scenario as written, and its variants once they are resolved.

use flakeline_reports::gate::Verdict;
use serde_json::json;

use crate::diagnostic::{Diagnostic, Origin, Result};
use crate::plan::{self, Plan};
use crate::read::{self, Table};
use crate::source::Source;
use crate::tree::{Entry, Node, Value};
use crate::variants::{Params, merge, typed_like};

pub const VERSION: u64 = 1;
const MOST_VARIANTS: usize = 100;
/// Of all the resolved variants, which must fit the first line of a history.
const LARGEST_RESOLVED: usize = 32 << 20;
const FRAME: [&str; 7] = ["version", "name", "about", "directory", "expect", "params", "variants"];

#[derive(Clone, Debug)]
pub struct Document {
    pub root: Node,
    /// The scenario's name if it gives none.
    fallback_name: String,
}

/// What the command line changes.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// Each param's name and value, and the argument that gave them.
    pub params: Vec<(String, String, Origin)>,
    pub operations: Option<u64>,
    /// The variants to keep. None keeps all.
    pub variants: Vec<String>,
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
    /// A scenario with no params or variants that gives the same plan.
    pub resolved: serde_json::Value,
}

impl Variant {
    /// With more overrides, given as a variant would give them.
    pub fn with(&self, overrides: &serde_json::Value) -> Result<Self> {
        let mut document = Document::from_json(&self.resolved);
        merge(&mut document.root, &Node::from_json(overrides, &Origin::Nowhere))?;
        let Self { plan, resolved, .. } = document.resolve(&Overrides::default())?.variants.remove(0);
        Ok(Self { plan, resolved, ..self.clone() })
    }
}

impl Document {
    pub fn parse(source: &Source) -> Result<Self> {
        let stem = std::path::Path::new(&source.name).file_stem().unwrap_or_default();
        Ok(Self { root: Node::parse(&source.text)?, fallback_name: stem.to_string_lossy().into_owned() })
    }

    pub fn new(root: Node) -> Self {
        Self { root, fallback_name: "scenario".to_owned() }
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
        let top = Table::with_keys(&self.root, "the scenario", &[&FRAME[..], &plan::SECTIONS].concat())?;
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

        let name = top
            .get("name", |node| read::label(&read::text(node)?, &node.origin))?
            .unwrap_or(self.fallback_name.clone());
        let about = top.get("about", read::text)?.unwrap_or_default().trim().to_owned();
        let mut scenario = Scenario {
            name,
            about,
            directory: top.get("directory", read::text)?,
            variants: Vec::new(),
            warnings: Vec::new(),
        };
        let mut size = 0;
        for entry in entries {
            let mut warnings = Vec::new();
            // Even the ones that will not run: a mistake should not wait for the day that they do.
            let variant = resolve_variant(&base, entry, overrides, &mut warnings)?;
            size += variant.resolved.to_string().len();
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
    let name = read::label(&entry.key, &entry.origin)?;
    let own = Table::with_keys(
        &entry.node,
        "a variant",
        &[&["about", "expect", "params"], &plan::SECTIONS[..]].concat(),
    )?;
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
    root.remove("directory");
    Params::new(params.as_ref())?.apply(&mut root)?;
    let verdicts =
        [("pass", Verdict::Pass), ("fail", Verdict::Fail), ("inconclusive", Verdict::Inconclusive)];
    let expectation = root.remove("expect");
    let expect = expectation.as_ref().map(read::choice(&verdicts)).transpose()?;

    let param_names: Vec<&str> = match params.as_ref().map(|node| &node.value) {
        Some(Value::Table(entries)) => entries.iter().map(|entry| entry.key.as_str()).collect(),
        _ => Vec::new(),
    };
    let plan = Plan::read(&Table::open(&root, "the scenario")?)?;
    warnings.extend(plan.warnings(&param_names));
    warnings.extend(plan::slips::find(&plan, &root));
    if let Some(node) = expectation.filter(|_| expect == Some(Verdict::Fail) && plan.gate.limits.is_empty()) {
        let problem = node.origin.problem("with no limit in [gate], a run cannot fail as expected");
        warnings.push(problem.help("add one, such as max_failures = 0"));
    }
    Ok(Variant { name, about, expect, plan, resolved: root.to_json() })
}
