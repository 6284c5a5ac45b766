//! One row for each operation.

use std::io::Write;

use crate::history::{Event, Reader};
use crate::text::printable;

const COLUMNS: [&str; 15] = [
    "variant",
    "seed",
    "op",
    "host",
    "task",
    "ok",
    "class",
    "causes",
    "warning",
    "start_ms",
    "duration_ms",
    "connections",
    "lookups",
    "executed",
    "error",
];

/// A spreadsheet would run a cell that begins like a formula, unless an apostrophe comes first.
fn inert(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with('\t') {
        format!("'{text}")
    } else {
        text.into_owned()
    }
}

pub fn write(
    history: &mut Reader,
    output: impl Write,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (mut writer, mut seed) = (csv::Writer::from_writer(output), 0);
    let mut written = writer.write_record(COLUMNS);
    history.for_each(|event, _| {
        match event {
            Event::Start(start) => seed = start.seed,
            Event::Operation(op) if written.is_ok() => {
                let text = |text: &Option<String>| inert(text.as_deref().unwrap_or_default());
                let who = (inert(&op.variant), seed, op.op, inert(&op.host), text(&op.task));
                let outcome = (op.ok, inert(op.class_name()), inert(&op.causes.join(";")), text(&op.warning));
                written = writer.serialize((
                    who,
                    outcome,
                    (op.start_ms, op.duration_ms, op.connections, op.lookups, op.executed),
                    text(&op.error),
                ));
            }
            _ => {}
        }
        Ok(())
    })?;
    written?;
    Ok(writer.flush()?)
}
