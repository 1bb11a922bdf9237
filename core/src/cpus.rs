//! Sets of logical CPUs, in the kernel's list format.

use std::{collections::BTreeSet, fmt, str::FromStr};

use crate::ids::{ParseError, stored_as_text};

/// Eight times what Linux supports, so that a mistyped range cannot fill the memory.
const HIGHEST_CPU: u32 = 65_535;

/// Logical CPUs, written as `taskset -c` takes them: `0-3,8`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuSet(pub BTreeSet<u32>);

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuSet {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut cpus = BTreeSet::new();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last <= HIGHEST_CPU => cpus.extend(first..=last),
                _ => return Err(ParseError::new(text, "a CPU list, such as 0-3,8")),
            }
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.0.iter().copied().collect();
        for (index, run) in cpus.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

stored_as_text!(CpuSet, { "type": "string" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_written_as_ranges() {
        assert_eq!("8,0,1-3,10-11\n".parse::<CpuSet>().unwrap().to_string(), "0-3,8,10-11");
    }

    #[test]
    fn a_backward_or_huge_range_is_refused() {
        assert!("3-1".parse::<CpuSet>().is_err());
        assert!("0-4000000000".parse::<CpuSet>().is_err());
    }
}
