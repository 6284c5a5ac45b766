//! Reads and writes numbers with units. Each error says how to write the value.

use std::ops::RangeInclusive;
use std::time::Duration;

use flakeline_faults::rule::Rate;

/// What is wrong, and what would be right.
pub type Error = (String, String);

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

fn wrong<T>(text: &str, what: &str, examples: &str) -> Result<T, Error> {
    let has_comma = text.as_bytes().windows(3).any(|three| matches!(three, [b'0'..=b'9', b',', b'0'..=b'9']));
    let help = match has_comma {
        true => "write decimals with a point (0.5) and thousands with nothing between (5000)".to_owned(),
        false => format!("write it like {examples}"),
    };
    Err((format!("`{text}` is not {what}"), help))
}

/// Splits "1.5 s" into 1.5 and "s".
fn quantity(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let number =
        digits.replace('_', "").parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)?;
    Some((number, text[digits.len()..].trim()))
}

fn plain(text: &str) -> Option<f64> {
    quantity(text).filter(|(_, unit)| unit.is_empty()).map(|(number, _)| number)
}

pub fn number(text: &str) -> Result<f64, Error> {
    plain(text).map_or_else(|| wrong(text, "a number from 0 up", "2 or 1.5"), Ok)
}

pub fn count(text: &str) -> Result<u64, Error> {
    let whole = plain(text).filter(|number| number.fract() == 0.0 && *number < 2f64.powi(53));
    whole.map_or_else(|| wrong(text, "a whole number from 0 up", "200"), |number| Ok(number as u64))
}

pub fn probability(text: &str) -> Result<f64, Error> {
    let value = match (text.split_once('/'), quantity(text)) {
        (Some((above, below)), _) => plain(above).zip(plain(below)).map(|(above, below)| above / below),
        (None, Some((number, "%"))) => Some(number / 100.0),
        (None, Some((number, ""))) => Some(number),
        _ => None,
    };
    match value {
        Some(value) if (0.0..=1.0).contains(&value) => Ok(value),
        Some(value) if value <= 100.0 && plain(text).is_some() => Err((
            format!("a probability lies between 0 and 1, and `{text}` does not"),
            format!("for a percentage, write \"{text}%\""),
        )),
        _ => wrong(text, "a probability between 0 and 1", "\"1/500\", \"0.2%\" or 0.002"),
    }
}

pub fn duration(text: &str) -> Result<Duration, Error> {
    match plain(text) {
        Some(0.0) => return Ok(Duration::ZERO),
        Some(_) => {
            return Err((
                format!("the duration `{text}` has no unit"),
                format!("write \"{text}s\" or \"{text}ms\""),
            ));
        }
        None => {}
    }
    // Lower case first: to humantime, "M" is months.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err((format!("`{text}` is longer than a year"), "use a shorter duration".to_owned())),
        Err(_) => wrong(text, "a duration", "\"250ms\", \"1.5s\" or \"2m\""),
    }
}

/// "4.9s..5.1s", or one duration for both ends.
pub fn durations(text: &str) -> Result<RangeInclusive<Duration>, Error> {
    let (start, end) = text.split_once("..").unwrap_or((text, text));
    let range = duration(start.trim())?..=duration(end.trim())?;
    if range.is_empty() {
        return Err((
            format!("the range `{text}` ends before it starts"),
            format!("write \"{}..{}\"", end.trim(), start.trim()),
        ));
    }
    Ok(range)
}

/// "-6ms..-4ms", or one offset for both ends, in seconds.
pub fn offsets(text: &str) -> Result<RangeInclusive<f64>, Error> {
    let offset = |text: &str| match text.trim().strip_prefix('-') {
        Some(rest) => duration(rest).map(|duration| -duration.as_secs_f64()),
        None => duration(text.trim()).map(|duration| duration.as_secs_f64()),
    };
    let (start, end) = text.split_once("..").unwrap_or((text, text));
    let range = Some(offset(start)?..=offset(end)?)
        .filter(|range| !range.is_empty() && *range.start() > -1.0 && *range.end() < 1.0);
    range.map_or_else(
        || wrong(text, "an offset of less than a second", "\"50ms\", \"-5.5ms\" or \"-10ms..0s\""),
        Ok,
    )
}

pub fn size(text: &str) -> Result<u64, Error> {
    let parsed = quantity(text)
        .and_then(|(number, unit)| format!("{number}{unit}").parse::<bytesize::ByteSize>().ok());
    parsed.map_or_else(|| wrong(text, "a size", "512, \"10kB\" or \"1MiB\""), |size| Ok(size.as_u64()))
}

/// In bytes per second.
pub fn bandwidth(text: &str) -> Result<f64, Error> {
    let rate = quantity(text).and_then(|(number, unit)| {
        let lower = unit.to_lowercase();
        let bits = lower.strip_suffix("bit/s").or(lower.strip_suffix("bit")).or(unit.strip_suffix("bps"));
        let (prefix, bytes) =
            bits.map(|prefix| (prefix, 0.125)).or(lower.strip_suffix("b/s").map(|prefix| (prefix, 1.0)))?;
        Some(number * bytes * size(&format!("1{prefix}b")).ok()? as f64)
    });
    rate.filter(|&rate| rate > 0.0)
        .map_or_else(|| wrong(text, "a bandwidth above zero", "\"100kB/s\" or \"10Mbit/s\""), Ok)
}

/// "500/s" or "20/100ms", as a number and the time that it is per.
fn per_time(text: &str) -> Option<(f64, Duration)> {
    let (number, per) = text.split_once('/')?;
    let per = per.trim();
    let per =
        duration(&if per.starts_with(char::is_alphabetic) { format!("1{per}") } else { per.to_owned() })
            .ok()?;
    Some((plain(number)?, per)).filter(|_| !per.is_zero())
}

pub fn per_second(text: &str) -> Result<f64, Error> {
    let rate = per_time(text)
        .map(|(number, per)| number / per.as_secs_f64())
        .filter(|rate| (1e-4..=1e9).contains(rate));
    rate.map_or_else(|| wrong(text, "a rate above zero", "\"500/s\" or \"30/min\""), Ok)
}

pub fn threshold(text: &str) -> Result<Rate, Error> {
    let rate = per_time(text)
        .filter(|(count, _)| count.fract() == 0.0)
        .map(|(count, per)| Rate { count: count as u64, per });
    rate.map_or_else(|| wrong(text, "a whole number per time", "\"100/s\" or \"20/500ms\""), Ok)
}

/// The first of `texts` that `parse` reads as exactly `value`.
fn exact<T: PartialEq>(
    value: T,
    parse: fn(&str) -> Result<T, Error>,
    texts: impl IntoIterator<Item = String>,
) -> Option<String> {
    texts.into_iter().find(|text| parse(text).is_ok_and(|read| read == value))
}

/// Without the noise that binary fractions leave in the last digits.
pub fn rounded(number: f64) -> f64 {
    format!("{number:.11e}").parse().unwrap_or(number)
}

/// As a percentage or as one in so many, if either is exact.
pub fn write_probability(value: f64) -> String {
    let texts = [format!("{}%", rounded(value * 100.0)), format!("1/{}", (1.0 / value).round())];
    exact(value, probability, texts).unwrap_or_else(|| value.to_string())
}

pub fn write_duration(value: Duration) -> String {
    match (value.as_secs(), value.subsec_nanos()) {
        (seconds @ 1.., 0) if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        (seconds @ 120.., 0) if seconds % 60 == 0 => format!("{}m", seconds / 60),
        (seconds, 0) => format!("{seconds}s"),
        // The debug form has the largest unit up to seconds, and exact decimals.
        _ => format!("{value:?}").replace('µ', "u"),
    }
}

fn write_range(start: String, end: String) -> String {
    if start == end { start } else { format!("{start}..{end}") }
}

pub fn write_durations(range: &RangeInclusive<Duration>) -> String {
    write_range(write_duration(*range.start()), write_duration(*range.end()))
}

pub fn write_offsets(range: &RangeInclusive<f64>) -> String {
    let offset = |seconds: f64| {
        let sign = if seconds < 0.0 { "-" } else { "" };
        format!("{sign}{}", write_duration(Duration::from_secs_f64(seconds.abs())))
    };
    write_range(offset(*range.start()), offset(*range.end()))
}

/// With a unit, if it is a whole number of one.
pub fn write_size(bytes: u64) -> Option<String> {
    let units = [
        ("GiB", 1 << 30),
        ("GB", 1_000_000_000),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("kB", 1000),
        ("KiB", 1024),
    ];
    let whole = units.into_iter().filter(|&(_, unit)| bytes > 0 && bytes.is_multiple_of(unit));
    exact(bytes, size, whole.map(|(name, unit)| format!("{}{name}", bytes / unit)))
}

pub fn write_bandwidth(rate: f64) -> String {
    let with_unit = exact(rate, bandwidth, write_size(rate as u64).map(|size| format!("{size}/s")));
    with_unit.unwrap_or_else(|| format!("{rate}B/s"))
}

pub fn write_per_second(rate: f64) -> String {
    let units = [("s", 1.0), ("min", 60.0), ("h", 3600.0)];
    let texts = units.map(|(name, seconds)| format!("{}/{name}", (rate * seconds).round()));
    exact(rate, per_second, texts).unwrap_or_else(|| format!("{rate}/s"))
}

pub fn write_threshold(rate: &Rate) -> String {
    let per = write_duration(rate.per);
    format!("{}/{}", rate.count, if per == "1s" { "s" } else { &per })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(
            ["1/500", "0.2%", "0.2 %", "0.002", "2e-3", " 1 / 500 "].map(|text| probability(text).unwrap()),
            [0.002; 6]
        );
        assert_eq!(
            ["1.5s", "1.5 s", "1500MS", "1s 500ms"].map(|text| duration(text).unwrap().as_millis()),
            [1500; 4]
        );
        assert_eq!(duration("2M").unwrap().as_secs(), 120);
        assert_eq!(["1000", "1kB", "1 KB", "1_000"].map(|text| size(text).unwrap()), [1000; 4]);
        assert_eq!(
            ["125kB/s", "1Mbit/s", "1 Mbps", "1mbit"].map(|text| bandwidth(text).unwrap()),
            [125_000.0; 4]
        );
        assert_eq!(["500/s", "50/100ms", "30000/min"].map(|text| per_second(text).unwrap()), [500.0; 3]);
    }

    #[test]
    fn a_wrong_value_comes_with_its_remedy() {
        assert!(probability("1.5").unwrap_err().1.contains("\"1.5%\""));
        assert!(probability("0,5%").unwrap_err().1.contains("with a point"));
        assert!(duration("10").unwrap_err().1.contains("\"10s\""));
        assert!(durations("2s..1s").unwrap_err().1.contains("\"1s..2s\""));
        for text in ["1/0", "0/0", "-1%", "101%", "nan", ""] {
            assert!(probability(text).is_err(), "{text}");
        }
    }

    #[test]
    fn values_are_written_as_people_type_them() {
        for text in ["0s", "90s", "5m", "2h", "1.5s", "250ms", "5.5ms", "20us"] {
            assert_eq!(write_duration(duration(text).unwrap()), text);
        }
        for text in ["0%", "0.2%", "7%", "1/3", "100%"] {
            assert_eq!(write_probability(probability(text).unwrap()), text);
        }
        assert_eq!(write_offsets(&offsets("-6ms..0s").unwrap()), "-6ms..0s");
        assert_eq!(write_bandwidth(bandwidth("1Mbit/s").unwrap()), "125kB/s");
        assert_eq!(write_per_second(per_second("0.5/s").unwrap()), "30/min");
        assert_eq!(write_threshold(&threshold("100/1000ms").unwrap()), "100/s");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_is_read_exactly(share in 0.0..=1.0, nanos in 0..1u64 << 54, shift in 0..54, rate in 1e-3..1e8) {
            let time = Duration::from_nanos(nanos >> shift);
            prop_assert_eq!(duration(&write_duration(time)), Ok(time));
            prop_assert_eq!(probability(&write_probability(share)), Ok(share));
            prop_assert_eq!(bandwidth(&write_bandwidth(rate)), Ok(rate));
            prop_assert_eq!(per_second(&write_per_second(rate)), Ok(rate));
        }

        #[test]
        fn whatever_is_accepted_is_in_range(text in "[0-9]{0,22}[.,e/ -]{0,2}[0-9]{0,4}[ %/.a-zµé]{0,5}") {
            prop_assert!(probability(&text).ok().is_none_or(|value| (0.0..=1.0).contains(&value)));
            prop_assert!(durations(&text).ok().is_none_or(|range| *range.end() <= LONGEST));
            prop_assert!([bandwidth(&text), per_second(&text)].into_iter().flatten().all(|rate| rate > 0.0));
            prop_assert!(threshold(&text).ok().is_none_or(|rate| !rate.per.is_zero()));
        }
    }
}
