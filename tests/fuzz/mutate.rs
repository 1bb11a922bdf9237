//! Damaging a valid input in the ways that trouble parsers.

use std::ops::Range;

use fastrand::Rng;

const NUMBERS: [&str; 12] = [
    "0",
    "1",
    "-1",
    "255",
    "256",
    "65536",
    "4294967295",
    "4294967296",
    "18446744073709551615",
    "1e308",
    "1e-308",
    "ffffffff",
];
const PIECES: [&str; 16] =
    ["\"", "<", ">", "[", "]", "{", "}", ",", "-", ":", ".", "\r\n", "\0", "\u{feff}", "é", "null"];

pub fn mutate(sample: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..random.usize(1..=3) {
        if bytes.is_empty() {
            break;
        }
        let at = random.usize(..bytes.len());
        let word = run(&bytes, at, |byte| byte.is_ascii_alphanumeric());
        let line = run(&bytes, at, |byte| byte != b'\n');
        let number = run(&bytes, at, |byte| byte.is_ascii_digit());
        let other_word = run(&bytes, random.usize(..bytes.len()), |byte| byte.is_ascii_alphanumeric());
        // Most keep the syntax whole, so that the input gets past the first check.
        let (range, replacement) = match random.u8(..12) {
            0..=3 => (number, NUMBERS[random.usize(..NUMBERS.len())].into()),
            4 | 5 => (word, bytes[other_word].to_vec()),
            6 => (word, Vec::new()),
            7 => (line, Vec::new()),
            8 => (line.clone(), [&bytes[line], b"\n"].concat().repeat(random.usize(2..20))),
            9 => (at..at, PIECES[random.usize(..PIECES.len())].into()),
            10 => (at..at + 1, vec![random.u8(..)]),
            _ => (at..bytes.len(), Vec::new()),
        };
        bytes.splice(range, replacement);
    }
    bytes
}

/// The first stretch of such bytes that does not end before `at`.
fn run(bytes: &[u8], at: usize, belongs: impl Fn(u8) -> bool) -> Range<usize> {
    let Some(inside) = (at..bytes.len()).find(|index| belongs(bytes[*index])) else { return at..at };
    let start = (0..inside).rfind(|index| !belongs(bytes[*index])).map_or(0, |before| before + 1);
    start..(inside..bytes.len()).find(|index| !belongs(bytes[*index])).unwrap_or(bytes.len())
}
