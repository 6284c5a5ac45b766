//! A mutator for text formats: half of the time it puts an extreme value in place of a number.

const EXTREMES: [&str; 12] = [
    "0",
    "1",
    "-1",
    "0.5",
    "1e-300",
    "1e308",
    "-1e308",
    "65535",
    "4294967295",
    "9007199254740991",
    "9223372036854775807",
    "18446744073709551615",
];

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let is_start = |&at: &usize| data[at].is_ascii_digit() && b":= \"[,".contains(&data[at - 1]);
    let starts: Vec<usize> = (1..size).filter(is_start).collect();
    if seed.is_multiple_of(2) || starts.is_empty() {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    let (choice, place) =
        (seed as usize / 2 % EXTREMES.len(), seed as usize / 2 / EXTREMES.len() % starts.len());
    let (before, rest) = data[..size].split_at(starts[place]);
    let length = rest.iter().take_while(|byte| b"0123456789.e-".contains(byte)).count();
    let changed = [before, EXTREMES[choice].as_bytes(), &rest[length..]].concat();
    let size = changed.len().min(most);
    data[..size].copy_from_slice(&changed[..size]);
    size
});
