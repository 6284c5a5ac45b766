//! `flakeline doctor`.

use anyhow::Result;
use flakeline_reports::gate::Verdict;
use flakeline_reports::history::Mode;
use flakeline_reports::render::terminal::{Page, style};
use flakeline_reports::text::{count, printable};

use crate::controller::mode;
use crate::exit::{Exit, say};
use crate::network::sandbox::kernel;
use crate::network::{self, sandbox};
use crate::os::machine;

pub async fn main() -> Result<Exit> {
    let mut page = Page::default();
    let mut row = |is_ok: bool, what: &str, text: &str| {
        let (mark, colour) = if is_ok { ("ok", style(Verdict::Pass)) } else { ("no", style(Verdict::Fail)) };
        page.wrapped(&format!("{colour}{mark}{colour:#}  {what:16}"), text);
    };
    let sandbox = mode::probe(Mode::Sandbox).await;
    match &sandbox {
        Ok(notices) => {
            row(true, "sandbox", "namespaces, the fleet's DNS and the SYN filter all work, with no root");
            notices.iter().for_each(|notice| row(false, "", notice));
        }
        Err(why) => row(false, "sandbox", why),
    }
    let intercept = mode::probe(Mode::Intercept).await;
    row(
        intercept.is_ok(),
        "intercept mode",
        intercept
            .as_ref()
            .map_or_else(String::as_str, |_| "a preloaded library hands over look-ups and connections"),
    );
    let portable = mode::probe(Mode::Portable).await;
    row(
        portable.is_ok(),
        "portable mode",
        portable.as_ref().map_or_else(String::as_str, |_| "a client reaches a host on a loopback port"),
    );
    let lacks: Vec<_> =
        [kernel::OPEN_TREE, kernel::PIDFD_GETFD].iter().filter_map(kernel::Call::lack).collect();
    lacks.iter().for_each(|lack| row(false, "kernel", lack));
    if lacks.is_empty() {
        row(true, "kernel", &format!("Linux {} has every system call that is needed", kernel::release()));
    }
    if sandbox.is_ok() && !sandbox::can_separate_pids() {
        row(
            false,
            "process ids",
            "this kernel lacks CONFIG_CHECKPOINT_RESTORE, so sandboxes that run side by side repeat process ids; give a JVM -XX:-UsePerfData",
        );
    }
    let descriptors = machine::raise_descriptor_limit();
    row(
        descriptors >= 4096,
        "descriptors",
        &format!("{} may be open; each connection takes one or two", count(descriptors)),
    );

    page.blank();
    page.line(table());
    match &sandbox {
        Ok(_) if lacks.is_empty() => page.line("Every fault is available."),
        Ok(_) => page.line("Every fault is available, except `loss` towards the client."),
        Err(why) => {
            page.line(printable(&sandbox::remedy(why)));
            page.blank();
            page.wrapped(
                "",
                "Until then, a run uses the first of the other modes that works and has what it needs.",
            );
        }
    }
    say(page.0);
    Ok(match (sandbox, intercept.or(portable)) {
        (Ok(_), _) => Exit::Pass,
        (_, Ok(_)) => Exit::Fail,
        _ => Exit::Broke,
    })
}

/// What each mode can do, in a form that is also Markdown.
fn table() -> String {
    let columns = Mode::ALL.map(|mode| network::capabilities(mode).summary());
    let line = |heading: &str, [sandbox, intercept, portable]: [&str; 3], fill: char| {
        let cells = [(heading, 31), (sandbox, 7), (intercept, 9), (portable, 15)];
        let cells = cells
            .map(|(text, width)| text.chars().chain(std::iter::repeat(fill)).take(width).collect::<String>());
        format!("| {} |\n", cells.join(" | "))
    };
    let rows = columns[0]
        .iter()
        .enumerate()
        .map(|(row, (heading, _))| line(heading, columns.each_ref().map(|column| column[row].1), ' '));
    [line("", Mode::ALL.map(Mode::name), ' '), line("", [""; 3], '-')].into_iter().chain(rows).collect()
}
