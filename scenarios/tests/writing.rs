//! A plan is edited, written out and read again.

use std::time::Duration;

use flakeline_reports::gate::Unit;
use flakeline_scenarios::catalogue;
use flakeline_scenarios::document::{Document, Heading, Overrides, Variant, read_plan};
use flakeline_scenarios::plan::client::Kind;
use flakeline_scenarios::plan::hosts::Names;
use flakeline_scenarios::plan::{Command, Plan};
use flakeline_scenarios::source::Source;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use regex::Regex;

fn variants(text: &str) -> Vec<Variant> {
    let source = Source { text: text.to_owned(), ..Source::default() };
    let scenario = Document::parse(&source).and_then(|document| document.resolve(&Overrides::default()));
    scenario.unwrap_or_else(|problem| panic!("{problem}\n{text}")).variants
}

/// Every field, as the writer does not see them, but for where things were written.
fn fields(plan: &Plan) -> String {
    static ORIGINS: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        Regex::new(r"origins: \{[^}]*\}|origin: (Text\([0-9.]+\)|Nowhere)").unwrap()
    });
    ORIGINS.replace_all(&format!("{plan:?}"), "").into_owned()
}

fn assert_survives(mut plan: Plan) {
    assert_eq!(fields(&read_plan(&plan.to_json()).unwrap()), fields(&plan));
    let mut again = variants(&Heading::default().file(&plan).unwrap()).remove(0).plan;
    // TOML writes a table's plain values before its tables.
    for plan in [&mut plan, &mut again] {
        plan.gate.limits.sort_by_key(|limit| limit.key());
        if let Kind::Stack(stack) = &mut plan.client.kind {
            stack.options.values_mut().for_each(serde_json::Value::sort_all_objects);
        }
    }
    assert_eq!(fields(&again), fields(&plan));
}

#[test]
fn every_variant_of_the_catalogue_is_read_as_it_was_written() {
    for (_, text) in catalogue::ENTRIES {
        variants(text).into_iter().for_each(|variant| assert_survives(variant.plan));
    }
}

#[test]
fn a_file_has_no_defaults_and_its_values_have_units() {
    let text = "hosts = { serve = 'http', port = 80, count = 1 }\nclient.stack = 'hyper'\n\
                faults = { kind = 'latency', name = 'latency', delay = '0.25s', jitter = 0, probability = 0.01 }";
    assert_eq!(
        Heading::default().file(&variants(text)[0].plan).unwrap(),
        "version = 1\n\n[[hosts]]\nserve = \"http\"\n\n[client]\nstack = \"hyper\"\n\n\
         [[faults]]\nkind = \"latency\"\ndelay = \"250ms\"\nprobability = \"1%\"\n"
    );
}

#[test]
fn text_that_looks_like_a_placeholder_stays_text() {
    let text = "params.a = '{b}'\nparams.b = 1\nhosts.serve = 'http'\nclient.exec = ['echo', '{a}', '{{a}}', '{{host}}']";
    let plan = variants(text).remove(0).plan;
    assert_eq!(plan.client.command().unwrap().words[1..], ["{b}", "{a}", "{{host}}"]);
    assert_survives(plan);
}

#[test]
fn what_follows_from_other_keys_follows_an_edit() {
    let text = "hosts = { serve = 'http', count = 2000 }\nclient.exec = ['true']\n\
                faults = { kind = 'reset', between = '1s..2s' }\ngate.max_failures = 0";
    let variant = variants(text).remove(0);
    let derived =
        |plan: &Plan| (plan.operations(), plan.concurrency(), plan.gate().unit, plan.client.timeout());
    assert_eq!(derived(&variant.plan), (Some(2000), 16, Unit::Run, Duration::from_secs(30)));
    let edited = variant.edited(|plan| {
        plan.groups[0].names = Names::new("web-{n}.test", 3);
        plan.rules[0].trigger.window = None;
        plan.client.kind = Kind::Batch(Command::new(vec!["true".to_owned()]));
    });
    assert_eq!(derived(&edited.unwrap().plan), (None, 3, Unit::Operation, Duration::from_secs(3600)));
}

#[test]
fn an_edit_is_held_to_the_checks_across_keys() {
    let text = "hosts.serve = 'http'\nclient.exec = ['true']\nfaults = { kind = 'reset', hosts = 'host-*', pinned = [[0, 0]] }";
    let refusal = |edit: fn(&mut Plan)| variants(text)[0].edited(edit).unwrap_err().message;
    assert!(refusal(|plan| plan.load.per_host = 2).starts_with("`pinned` needs"));
    assert_eq!(refusal(|plan| plan.groups[0].names = Names::new("db.test", 1)), "no host matches `host-*`");
}

/// `always`, and some of the lines of `optional`, in any order. `; ` separates keys that go together.
fn table(always: &'static str, optional: &'static str) -> impl Strategy<Value = String> {
    let lines: Vec<_> = optional.lines().collect();
    let some = subsequence(lines.clone(), 0..=lines.len()).prop_shuffle();
    some.prop_map(move |lines| format!("{always}\n{}\n", lines.join("\n")).replace("; ", "\n"))
}

fn one_of(tables: &[(&'static str, &'static str)]) -> impl Strategy<Value = String> + use<> {
    select(tables.to_vec()).prop_flat_map(|(always, optional)| table(always, optional))
}

fn scenario() -> impl Strategy<Value = String> {
    let backend = one_of(&[
        ("serve = 'echo'", "port = 80"),
        ("serve = 'https'", "takes = '3ms'\nhttp2 = false\nport = 80"),
        (
            "serve = 'ssh'",
            "takes = 'forever'\nuser = 'me'\npassword = ''\nmax_startups = 3\nmax_sessions = 2
             script = [{ match = '^a', takes = 0, stdout = '' }, { match = '', exit = 3, stderr = 'no', idempotent = true }]",
        ),
        ("serve = 'winrm'", "takes = '1s'\nuser = 'me'\nmax_shells = 1\nmax_operations = 2"),
        ("upstream = '[::1]:5432'", "port = 1"),
        ("command = ['a', '{port}']; port = 9", "env.A = 1\nready_timeout = '1h'\nready_log = 'up'"),
        ("container = { image = 'a', port = 9, env.A = 1, command = ['b'] }", "env = { B = 2, A = 3 }\nport = 7"),
    ]);
    let client = one_of(&[
        ("exec = ['a', 1]", "expect_output = '\\d'\ntimeout = '30s'\nenv.A = ''\nwarnings.slow = 'x'"),
        ("worker = ['a']", "workers = 3"),
        (
            "stack = 'aiohttp'",
            "options.dns_cache = 'forever'\noptions.timeout = '1.1s'\noptions.pool = false",
        ),
        ("stack = 'curl'", "options.http = 2\noptions.args = '-v'\noptions.retries = 0\noptions.path = '/a'"),
    ]);
    let load = one_of(&[
        ("", "operations = 1000\nconcurrency = 99\ngap = '1ms..1.5s'\nalign = '-5.5ms..7us'"),
        ("rate = '7/3s'", "operations = 5"),
    ]);
    let fault = one_of(&[
        (
            "kind = 'stall'",
            "at = 'response'\nafter_bytes = '1.5kB'\nfor = '90s'\nfamily = 'ipv6'\naddress = 2",
        ),
        ("kind = 'throttle'; rate = '33bit/s'", "direction = 'upstream'\naddress = 'old'\nevery = 3"),
        ("kind = 'slice'; size = 1024", "delay = 0\nbetween = '1s..'"),
        ("kind = 'dns'", "delay = 0\ntype = 'AAAA'\nper = 'query'\nburst = { good = 2.5, bad = 1 }"),
        ("kind = 'idle'; after = '2m'", "then = 'race'\nburst = { good = '1s', bad = '2ms' }"),
        ("kind = 'status'", "code = 429\nretry_after = '2s'\naction = 'post'\nhosts = ['WEB-*']"),
        ("kind = 'loss'; share = 1.0", "hosts = 0.07"),
    ]);
    let trigger = table(
        "",
        "name = 'mine'\nfirst = 2\nwhen_open_over = 0; across = 'fleet'\nwhen_rate_over = '20/500ms'
         follows = 'down'; within = '1s'\nwhile_booting = '1s..2s'\npinned = [[0, 1], [2, 3]]",
    );
    let gate = table(
        "max_orphans = 1",
        "max_failure_rate = '1/300'\nmax_class_rate = { mine = 0.3, dns = '1%' }\nmax_class_failures.hung = 0
         max_latency = { 'p99.9' = '1.001ms', p7 = '1s' }\nmax_recovery = '2s'\nmax_lookups_per_operation = 1.5
         unit = 'host'\nstop_early = true",
    );
    let rest = table(
        "",
        "resolver = { timeout = '2s', attempts = 1, ndots = 0, search = 'A.test.', options = 'rotate' }
         kernel = { somaxconn = 5, ip_local_port_range = '1..2', net.ipv4.tcp_sack = false }
         files = { 'a/b.txt' = '{x}' }\nrequires = { program = 'a', install = 'b' }",
    );
    (rest, backend, client, load, fault, trigger, 0.0..=1.0, gate).prop_map(
        |(rest, backend, client, load, fault, trigger, probability, gate)| {
            format!(
                "{rest}[[hosts]]\nname = 'Web-{{n}}.test.'\ncount = 3\nserve = 'http'\naddresses = ['ipv6', 'ipv4']\nttl = 0\n\
                 [[hosts]]\ntarget = false\n{backend}[client]\nclasses.mine = 'x'\n{client}[load]\n{load}\
                 [[faults]]\nkind = 'down'\nbetween = '..1s'\nevery = '1m'\n\
                 [[faults]]\nprobability = {probability:?}\n{fault}{trigger}[gate]\n{gate}"
            )
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_plan_is_read_as_it_was_written(text in scenario()) {
        assert_survives(variants(&text).remove(0).plan);
    }
}
