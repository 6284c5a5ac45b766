//! Tests that the sources' imports go down the layers, and make no circle between folders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// From the top. A module may use the rows below its own, and its own row if that makes no circle.
const ROWS: [&[&str]; 8] = [
    &["commands"],
    &["studies"],
    &["controller"],
    &["cell"],
    &["clients"],
    &["fleet"],
    &["network", "record", "toxiproxy"],
    &["job", "os", "exit", "body"],
];

/// A crate's files, by their paths in `src`.
type Sources = BTreeMap<PathBuf, String>;
/// For each module, the neighbours that it uses, and a file that does.
type Graph = BTreeMap<String, BTreeMap<String, PathBuf>>;

fn read(member: &str) -> Sources {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(member).join("src");
    let (mut sources, mut unread) = (Sources::new(), vec![root.clone()]);
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(path.strip_prefix(&root).unwrap().into(), std::fs::read_to_string(&path).unwrap());
        }
    }
    sources
}

/// The paths that start with `crate` or `super` in the code of `module`, each from the crate's root.
fn paths<'a>(module: &[&'a str], tokens: &[&'a str]) -> Vec<Vec<&'a str>> {
    let (mut found, mut rest) = (Vec::new(), tokens);
    // For each open brace, the name of the module that it opens, if any.
    let mut braces = Vec::new();
    loop {
        match rest {
            [] => return found,
            ["crate" | "super", "::", ..] => {
                let here = module.iter().chain(braces.iter().flatten()).copied().collect();
                follow(&mut rest, here, &mut found);
                continue;
            }
            ["mod", name, "{", ..] => {
                braces.push(Some(*name));
                rest = &rest[2..];
            }
            ["{", ..] => braces.push(None),
            ["}", ..] => drop(braces.pop()),
            _ => {}
        }
        rest = &rest[1..];
    }
}

/// Consumes one path, or one tree of them.
fn follow<'a>(rest: &mut &[&'a str], mut path: Vec<&'a str>, found: &mut Vec<Vec<&'a str>>) {
    loop {
        match *rest.split_off_first().unwrap() {
            "{" => {
                while rest[0] != "}" {
                    match rest[0] {
                        "," => *rest = &rest[1..],
                        "as" => *rest = &rest[2..],
                        _ => follow(rest, path.clone(), found),
                    }
                }
                *rest = &rest[1..];
                return;
            }
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            name => path.push(name),
        }
        match rest.strip_prefix(&["::"]) {
            Some(more) => *rest = more,
            None => return found.push(path),
        }
    }
}

/// Neighbours are the crate's top modules, and the folders in one folder.
fn graph(sources: &Sources) -> Graph {
    // Comments and literals are tokens too, so that nothing inside them is read as code.
    let token = Regex::new(
        r###"//.*|(?s:r##".*?"##|r#".*?"#|r"[^"]*"|"(?:\\.|[^"\\])*")|'(?:\\.|[^'\\])'|\w+|::|\S"###,
    )
    .unwrap();
    let is_folder = |module: &str| sources.keys().any(|file| file.starts_with(module));
    let mut graph = Graph::new();
    for (file, text) in sources {
        let module: Vec<_> = file
            .to_str()
            .unwrap()
            .trim_end_matches(".rs")
            .split('/')
            .filter(|name| !["mod", "lib", "main"].contains(name))
            .collect();
        let tokens: Vec<_> = token
            .find_iter(text)
            .map(|token| token.as_str())
            .filter(|token| !token.starts_with("//"))
            .collect();
        for path in paths(&module, &tokens) {
            let Some(depth) = module.iter().zip(&path).position(|(ours, theirs)| ours != theirs) else {
                continue;
            };
            let [from, to] = [&module, &path].map(|path| path[..=depth].join("/"));
            if depth == 0 || (is_folder(&from) && is_folder(&to)) {
                graph.entry(from).or_default().insert(to, file.clone());
            }
        }
    }
    graph
}

fn reaches(graph: &Graph, from: &str, to: &str) -> bool {
    let (mut seen, mut unvisited) = (BTreeSet::new(), vec![from]);
    while let Some(module) = unvisited.pop() {
        if seen.insert(module) {
            unvisited.extend(graph.get(module).into_iter().flat_map(|used| used.keys().map(String::as_str)));
        }
    }
    seen.contains(to)
}

/// With no `rows`, only circles count.
fn violations(sources: &Sources, rows: &[&[&str]]) -> Vec<String> {
    let (graph, mut found) = (graph(sources), Vec::new());
    let row = |module: &str| rows.iter().position(|row| row.contains(&module));
    for (from, used) in &graph {
        for (to, file) in used {
            let is_top = !to.contains('/');
            let why = match (row(from), row(to)) {
                (Some(ours), Some(theirs)) if theirs < ours => "which is above it",
                (Some(ours), Some(theirs)) if theirs > ours => continue,
                _ if is_top && !sources.keys().any(|file| file.with_extension("").starts_with(to)) => {
                    "through the crate's root; name its own module"
                }
                (None, _) | (_, None) if is_top && !rows.is_empty() => "and one of them has no row",
                _ if reaches(&graph, to, from) => "in a circle",
                _ => continue,
            };
            found.push(format!("{} uses {to}, {why}", file.display()));
        }
    }
    found
}

#[test]
fn imports_go_down_and_make_no_circle() {
    let (harness, faults) = (read("harness"), read("faults"));
    assert!(harness.contains_key(Path::new("commands/mod.rs")) && faults.contains_key(Path::new("lib.rs")));
    let found = [violations(&harness, &ROWS), violations(&faults, &[])].concat();
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_violation_is_found_however_it_is_written() {
    let check = |files: &[(&str, &str)]| {
        let empty = ["cell/mod.rs", "record/mod.rs", "os/mod.rs", "new.rs"].map(|file| (file, ""));
        violations(
            &empty.iter().chain(files).map(|&(file, text)| (file.into(), text.into())).collect(),
            &ROWS,
        )
    };
    for code in [
        "use crate::cell::Job;",
        "use crate::{os::{self, A as B}, cell};",
        "use super::super::cell::*;",
        "fn f() { g('\"', crate::cell::h::<u8>(), \"\"); }",
        "mod tests { use super::super::super::cell; }",
    ] {
        assert_eq!(check(&[("fleet/a.rs", code)]), ["fleet/a.rs uses cell, which is above it"], "{code}");
    }
    for code in [
        "use crate::os::A;",
        "// crate::cell\n",
        "f(\"crate::cell\");",
        "mod tests { use super::super::cell; }",
    ] {
        assert_eq!(check(&[("fleet/a.rs", code)]), [""; 0], "{code}");
    }
    assert_eq!(
        check(&[("fleet/a.rs", "use crate::new;")]),
        ["fleet/a.rs uses new, and one of them has no row"]
    );
    assert_eq!(
        check(&[("fleet/a.rs", "use crate::Job;")]),
        ["fleet/a.rs uses Job, through the crate's root; name its own module"]
    );
    assert_eq!(
        check(&[("network/a.rs", "use crate::record;"), ("record/a.rs", "use crate::network;")]),
        ["network/a.rs uses record, in a circle", "record/a.rs uses network, in a circle"]
    );
    assert_eq!(
        check(&[("fleet/a/mod.rs", "use super::b;"), ("fleet/b/c.rs", "use crate::fleet::a::A;")]),
        ["fleet/a/mod.rs uses fleet/b, in a circle", "fleet/b/c.rs uses fleet/a, in a circle"]
    );
}
