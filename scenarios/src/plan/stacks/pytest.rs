//! The `pytest` stack.

use super::{Info, Launch, Need, ONLY, PYTHON, Type, adapter};

pub(super) const PYTEST: Info = Info {
    name: "pytest",
    launch: Launch::Pytest(adapter!("flakeline_pytest.py")),
    // That is up to the tests.
    speaks: &[],
    server: None,
    needs: |stack, _| match stack.text("python") {
        _ if stack.words("command").next().is_some() => Vec::new(),
        Some(_) => vec![Need::Module("pytest", "pytest")],
        None => vec![Need::Program("pytest", "pip install pytest")],
    },
    options: &[PYTHON, &[("command", Type::Words), ("args", Type::Words), ONLY]],
};
