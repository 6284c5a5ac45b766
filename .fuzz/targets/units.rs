//! Whatever is accepted is in range.
#![cfg_attr(not(test), no_main)]

use flakeline_scenarios::units;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(units::probability(text).ok().is_none_or(|value| (0.0..=1.0).contains(&value)));
    assert!(units::number(text).ok().is_none_or(f64::is_finite));
    assert!(units::count(text).ok().is_none_or(|count| count < 1 << 53));
    assert!(units::durations(text).ok().is_none_or(|range| range.end().as_secs() <= 366 * 24 * 3600));
    assert!(
        units::offsets(text).ok().is_none_or(|range| range.start().abs() < 1.0 && range.end().abs() < 1.0)
    );
    assert!(units::threshold(text).ok().is_none_or(|rate| !rate.per.is_zero()));
    let rates = [units::bandwidth(text), units::per_second(text)];
    assert!(rates.into_iter().flatten().all(|rate| rate > 0.0 && rate.is_finite()));
    assert!(units::size(text).is_err() || text.contains(|c: char| c.is_ascii_digit()));
});
