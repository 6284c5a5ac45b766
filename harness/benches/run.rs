//! Whole runs of the built-in client, through the binary. Each figure is the median of interleaved rounds.

mod support;

use support::run;

const ROUNDS: usize = 7;

fn scenario(hosts: u32, operations: u32, pool: bool, kinds: &[&str], rules: usize) -> String {
    let rule = |n: usize| {
        format!("[[faults]]\nname = 'rule-{n}'\nprobability = 1e-15\n{}\n", kinds[n % kinds.len()])
    };
    format!(
        "hosts = [{{ count = {hosts}, serve = 'http' }}]\nclient = {{ stack = 'hyper', options.pool = {pool} }}\n\
         load = {{ operations = {operations}, concurrency = 64 }}\n{}",
        (0..rules).map(rule).collect::<String>()
    )
}

fn main() {
    let kinds = [
        "kind = 'refuse'",
        "kind = 'reset'",
        "kind = 'close'\nat = 'response'",
        "kind = 'dns'",
        "kind = 'latency'\ndelay = '1s'",
        "kind = 'idle'\nafter = '1h'",
        "kind = 'status'",
        "kind = 'stall'",
    ];
    let cases = [
        ("1,000 hosts ready, ms", "ready_ms", scenario(1000, 1, true, &kinds, 0)),
        ("10,000 hosts ready, ms", "ready_ms", scenario(10_000, 1, true, &kinds, 0)),
        (
            "kept alive, no rules, operations/s",
            "operations_per_second",
            scenario(200, 300_000, true, &kinds, 0),
        ),
        (
            "kept alive, 50 rules, operations/s",
            "operations_per_second",
            scenario(200, 300_000, true, &kinds, 50),
        ),
        (
            "new connections, no rules, operations/s",
            "operations_per_second",
            scenario(200, 20_000, false, &kinds, 0),
        ),
        (
            "new connections, 50 rules, operations/s",
            "operations_per_second",
            scenario(200, 20_000, false, &kinds, 50),
        ),
    ];
    let mut figures = vec![Vec::new(); cases.len()];
    for _ in 0..ROUNDS {
        for ((_, key, scenario), figures) in cases.iter().zip(&mut figures) {
            figures.push(run(scenario)[key].as_f64().unwrap());
        }
    }
    for ((name, ..), mut figures) in cases.iter().zip(figures) {
        figures.sort_by(f64::total_cmp);
        println!("{name:42}{:>9.0}   ({:.0} to {:.0})", figures[ROUNDS / 2], figures[0], figures[ROUNDS - 1]);
    }
}
