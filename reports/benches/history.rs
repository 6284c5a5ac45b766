//! Writing and reading the history, and every report over a million operations.

#[path = "../tests/support/mod.rs"]
mod support;

use std::hint::black_box;
use std::io::BufWriter;

use criterion::{Criterion, criterion_group, criterion_main};
use flakeline_reports::gate::Gate;
use flakeline_reports::history::Event;
use flakeline_reports::judge::judge;
use flakeline_reports::render;
use flakeline_reports::tally::Tally;

fn lines(criterion: &mut Criterion) {
    let (event, mut line) = (Event::Operation(support::operation(123_456, 200, false)), Vec::new());
    criterion.bench_function("write an operation", |bencher| {
        bencher.iter(|| {
            line.clear();
            black_box(&event).write_to(&mut line);
        });
    });
    event.write_to(&mut line);
    let line = line.split_inclusive(|&byte| byte == b'\n').next().unwrap();
    criterion.bench_function("read an operation", |bencher| {
        bencher.iter(|| Event::parse(black_box(line)).unwrap())
    });
}

fn million(criterion: &mut Criterion) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let operations = (0..1_000_000).map(|op| support::operation(op, 10_000, op % 101 == 0));
    support::write(
        support::header(10_000, 1_000_000, Gate::default()),
        support::segment(1, operations),
        &mut BufWriter::new(&file),
    );
    criterion.benchmark_group("report").sample_size(10).bench_function("a million operations", |bencher| {
        bencher.iter(|| {
            let tally = Tally::read(file.path()).unwrap();
            let report = judge(&tally);
            [
                render::json(&report),
                render::html::render(&report, &tally),
                render::junit::render(&report),
                render::markdown::render(&report),
            ]
        });
    });
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    println!("peak memory, {}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
}

criterion_group!(benches, lines, million);
criterion_main!(benches);
