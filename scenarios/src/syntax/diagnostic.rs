//! What is wrong with a scenario, where, and what to do about it.

use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use flakeline_reports::text::{one_line, printable};

use super::lookalike;
use super::source::Source;

pub type Result<T> = std::result::Result<T, Diagnostic>;

/// Where a value came from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Origin {
    /// Bytes of the scenario's text.
    Text(Range<usize>),
    /// A command-line argument, as typed.
    Flag(Arc<str>),
    #[default]
    Nowhere,
}

impl Origin {
    pub fn flag(text: impl AsRef<str>) -> Self {
        Self::Flag(text.as_ref().into())
    }

    pub fn problem(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic { message: message.into(), origin: self.clone(), help: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub message: String,
    pub origin: Origin,
    pub help: Option<String>,
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

impl Diagnostic {
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Suggests the nearest of `known`, or else lists them.
    pub fn suggest<T: AsRef<str>>(self, typed: &str, known: impl IntoIterator<Item = T>) -> Self {
        let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
        match nearest(typed, &known) {
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if known.is_empty() => self.help("there are none to choose from"),
            None => self.help(format!(
                "the choices are {}",
                known.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
            )),
        }
    }

    /// A key or a value may look right and not be.
    fn hidden_cause(&self, source: &Source) -> Option<String> {
        let written = match &self.origin {
            Origin::Text(span) => source.text.get(span.clone()).filter(|text| !text.contains('\n'))?,
            Origin::Flag(flag) => flag,
            Origin::Nowhere => return None,
        };
        let (_, found) = lookalike::find(written).next()?;
        (!self.message.contains(&found.to_string()))
            .then(|| format!("this holds {found}; {}", found.remedy()))
    }

    /// In the manner of a compiler, with colour codes.
    pub fn render(&self, source: &Source, severity: Severity) -> String {
        let level = if severity == Severity::Error { Level::ERROR } else { Level::WARNING };
        let mut group = Group::with_title(level.primary_title(one_line(&self.message, 400)));
        match &self.origin {
            Origin::Text(span) if source.text.get(span.clone()).is_some() => {
                let snippet = Snippet::source(source.text.as_str()).path(printable(&source.name));
                group = group.element(snippet.annotation(AnnotationKind::Primary.span(span.clone())));
            }
            Origin::Flag(flag) => {
                group = group.element(Level::NOTE.with_name("in").message(one_line(flag, 200)))
            }
            _ if source.name.is_empty() => {}
            _ => group = group.element(Level::NOTE.with_name("in").message(printable(&source.name))),
        }
        if let Some(note) = self.hidden_cause(source).filter(|_| severity == Severity::Error) {
            group = group.element(Level::NOTE.message(note));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        Renderer::styled().render(&[group])
    }
}

/// The name that `typed` is most likely a slip for.
pub fn nearest<'a, T: AsRef<str>>(typed: &str, known: &'a [T]) -> Option<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(100).collect();
    let distances =
        known.iter().map(|name| (strsim::damerau_levenshtein(&typed, name.as_ref()), name.as_ref()));
    let close = distances.filter(|(distance, name)| *distance <= (name.len() / 3).max(1)).min();
    let longer = || known.iter().map(T::as_ref).find(|name| typed.len() >= 4 && name.contains(&typed));
    close.map(|(_, name)| name).or_else(longer)
}
