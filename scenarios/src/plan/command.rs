//! A program and its arguments. No shell sees them.

use crate::keys::form::{self, Form, Shape};
use crate::syntax::diagnostic::{Origin, Result};
use crate::syntax::tree::{Node, Value};
use crate::template;

#[derive(Clone, Debug, Default)]
pub struct Command {
    pub words: Vec<String>,
    pub origin: Origin,
}

impl Command {
    pub fn new(words: Vec<String>) -> Self {
        Self { words, origin: Origin::Nowhere }
    }

    pub(super) fn form() -> Form<'static, Self> {
        Form::new(Shape::Command, Self::read, |command| command.words.clone())
    }

    fn read(node: &Node) -> Result<Self> {
        let example = "write a list of words: [\"curl\", \"-fsS\", \"http://{host}:{port}/\"]";
        let Value::Array(items) = &node.value else {
            return Err(node
                .origin
                .problem("a command is a list of words, because no shell splits it")
                .help(example));
        };
        let program = items.first().filter(|item| item.scalar().is_some_and(|word| !word.is_empty()));
        let program =
            program.ok_or_else(|| node.origin.problem("the command names no program").help(example))?;
        Ok(Self { words: form::list(form::text()).read(node)?, origin: program.origin.clone() })
    }

    pub fn mentions(&self, placeholder: &str) -> bool {
        self.words.iter().any(|word| template::uses(word, placeholder))
    }
}
