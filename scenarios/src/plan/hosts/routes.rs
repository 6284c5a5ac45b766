//! `routes`: the canned answers of an HTTP host.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flakeline_faults::rule::path_matches;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Method};
use serde_json::Value as Json;

use super::{Group, Server};
use crate::keys::form::{self, Form, Shape};
use crate::keys::{Keys, Slot};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::read::{self, Table};
use crate::syntax::tree::Node;

/// A body is saved with the run, in the first line of its history.
const LARGEST_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Route {
    /// Unset for any method.
    pub method: Option<Method>,
    /// A glob. With a `?` it also covers the query.
    pub path: String,
    pub status: u16,
    /// Each name with its values.
    pub headers: Vec<(String, Vec<String>)>,
    pub body: Arc<[u8]>,
    /// Resolving a scenario replaces it with the body, so a saved run needs no other file.
    file: Option<String>,
    origin: Origin,
}

impl Route {
    /// A route for GET also answers HEAD.
    pub fn matches(&self, method: &Method, path: &str, query: Option<&str>) -> bool {
        let is_its_method = |own: &Method| own == method || (own == Method::GET && method == Method::HEAD);
        self.method.as_ref().is_none_or(is_its_method) && path_matches(&self.path, path, query)
    }

    fn may_have_body(&self) -> bool {
        ![204, 304].contains(&self.status)
    }

    pub(super) fn form() -> Form<'static, Self> {
        form::table("route", "a route", Self::default(), Self::keys)
    }

    fn keys(&mut self, keys: &mut Keys<'_>) {
        keys.key("method", "Only this method.", method(), Slot::Optional(&mut self.method));
        let about = "Only these paths, with * for any text.";
        keys.key("path", about, path(), Slot::Or(&mut self.path, "*".to_owned()));
        let status = form::count(200..=599).convert(|code| code as u16, |&code| Some(code.into()));
        keys.key("status", "The answer's status.", status, Slot::Or(&mut self.status, 200));
        keys.key("headers", "The answer's headers.", headers(), Slot::Or(&mut self.headers, Vec::new()));
        keys.on_read(|table| match table.one_of(&["body", "body_base64", "file"])? {
            Some(body) if !self.may_have_body() && body.node.scalar().as_deref() != Some("") => {
                table.forbid(&[&body.key], &format!("cannot go with the status {}", self.status))
            }
            _ => Ok(()),
        });
        keys.alternative("body", "The answer's body.", text_body(), &mut self.body);
        keys.alternative("body_base64", "A body that is not text.", binary_body(), &mut self.body);
        keys.key("file", "A file that holds the body.", form::text(), Slot::Optional(&mut self.file));
        keys.locate("file", &mut self.origin);
    }
}

fn method() -> Form<'static, Method> {
    let read = |node: &Node| {
        let text = read::text(node)?;
        Method::from_bytes(text.to_uppercase().as_bytes())
            .ok()
            .filter(|_| !text.contains(['*', '|']))
            .ok_or_else(|| {
                node.origin
                    .problem(format!("`{text}` is not an HTTP method"))
                    .help("name one, such as \"GET\", or leave the key out for any")
            })
    };
    Form::new(Shape::Text, read, Method::to_string)
}

pub(in crate::plan) fn path() -> Form<'static, String> {
    form::text().checked(|path, node| match path.starts_with(['/', '*']) {
        true => Ok(()),
        false => Err(node
            .origin
            .problem(format!("no request has the path `{path}`"))
            .help("start it with a slash: \"/v1/users/*\"")),
    })
}

fn headers() -> Form<'static, Vec<(String, Vec<String>)>> {
    let value = form::text().checked(|value, node| {
        let wrong = |_| node.origin.problem("a header cannot hold a line break or a control character");
        HeaderValue::try_from(value).map(drop).map_err(wrong)
    });
    form::map("`headers`", form::list(value)).guarded(|node| {
        for entry in Table::open(node, "`headers`")?.entries {
            let problem = |what: &str| entry.origin.problem(format!("`{}` {what}", entry.key));
            match HeaderName::try_from(&entry.key) {
                Err(_) => return Err(problem("is not a header's name").help("use letters, digits and `-`")),
                Ok(name) if name == CONTENT_LENGTH || name == TRANSFER_ENCODING => {
                    return Err(problem("follows from the body").help("remove it"));
                }
                Ok(_) => {}
            }
        }
        Ok(())
    })
}

/// The body, if a scenario can hold it as it is.
fn as_text(body: &[u8]) -> Option<&str> {
    std::str::from_utf8(body).ok().filter(|text| !text.contains('\0'))
}

fn text_body() -> Form<'static, Arc<[u8]>> {
    let read = |node: &Node| {
        let text =
            read::text(node).map_err(|problem| problem.help("put JSON in quotes: body = '{\"id\": 1}'"))?;
        Ok(Arc::from(text.as_bytes()))
    };
    Form::new(Shape::Text, read, |body: &Arc<[u8]>| Json::from(as_text(body).filter(|text| !text.is_empty())))
}

fn binary_body() -> Form<'static, Arc<[u8]>> {
    let read = |node: &Node| {
        let wrong = |_| node.origin.problem("this is not Base64").help("use `body` for text, or `file`");
        BASE64_STANDARD.decode(read::text(node)?).map(Arc::from).map_err(wrong)
    };
    Form::new(Shape::Text, read, |body: &Arc<[u8]>| {
        as_text(body).is_none().then(|| BASE64_STANDARD.encode(body))
    })
}

/// Gives each route that names a file its body. `files` are those of `[files]`, and other paths start at `directory`.
pub(crate) fn read_files(groups: &mut [Group], files: &[(String, String)], directory: &Path) -> Result<()> {
    for group in groups {
        let Server::Http(http) = &mut group.server else { continue };
        for route in &mut http.routes {
            let Some(file) = route.file.take() else { continue };
            let problem =
                |why: String| route.origin.problem(format!("cannot read the route's `file`, {file}: {why}"));
            route.body = match file.strip_prefix("{files}/") {
                Some(name) => {
                    let names = files.iter().map(|(name, _)| name);
                    let absent = || problem("[files] does not have it".to_owned()).suggest(name, names);
                    files.iter().find(|(other, _)| other == name).ok_or_else(absent)?.1.as_bytes().into()
                }
                None => {
                    let start = std::path::absolute(directory.join(".")).unwrap_or_default();
                    let help = format!(
                        "name a file of at most 16 MiB, or give `body`; a relative path starts from {}",
                        start.display()
                    );
                    read_file(&directory.join(&file))
                        .map_err(|why| problem(why.to_string()).help(help))?
                        .into()
                }
            };
        }
    }
    Ok(())
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe could wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is no ordinary file"));
    }
    let mut body = Vec::new();
    match std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut body)? as u64 {
        0..=LARGEST_FILE => Ok(body),
        _ => Err(io::Error::other("it is too large to be saved with the run")),
    }
}
