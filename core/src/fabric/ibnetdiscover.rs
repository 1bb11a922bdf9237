//! Reads the topology that `ibnetdiscover` prints.
//!
//! A switch's record has a line for each cable, so the records of cards add nothing:
//!
//! ```text
//! Switch  65 "S-00000000000000a0"    # "MF0;leaf-1:MQM9700/U1" enhanced port 0 lid 5 lmc 0
//! [1]     "H-0000000000000010"[1](11)    # "gpu-17 mlx5_0" lid 7 4xNDR
//! [33]    "S-00000000000000b0"[1]    # "MF0;spine-1:MQM9700/U1" lid 3 4xNDR
//! ```

use std::collections::{BTreeMap, BTreeSet};

use super::Switch;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("it lists no switch: give all that `ibnetdiscover` prints, without -p or -l")]
    NoSwitch,
    #[error("line {0} is not a switch or a cable as ibnetdiscover prints them")]
    Malformed(usize),
    #[error("line {0} has a cable to switch {1:016x}, which is not listed: was the output cut short?")]
    CutShort(usize, u64),
}

#[derive(Default)]
struct Record<'a> {
    name: &'a str,
    /// Each with the line that names it.
    links: BTreeMap<u64, usize>,
    rails: BTreeSet<String>,
}

/// The switches, by GUID. The outputs of several subnets may be joined.
pub fn parse(text: &str) -> Result<Vec<Switch>, Error> {
    let mut records = BTreeMap::<u64, Record>::new();
    let mut current = None;
    for (line, number) in
        text.split('\n').zip(1..).flat_map(|(line, n)| line.split('\r').zip([n].into_iter().cycle()))
    {
        let line = line.trim_start_matches('\u{feff}').trim();
        let (fields, comment) = line.split_once('#').unwrap_or((line, ""));
        let description = comment.split_once('"').and_then(|(_, rest)| Some(rest.rsplit_once('"')?.0.trim()));
        let malformed = Error::Malformed(number);
        let mut words = fields.split_whitespace();
        let (kind, ports) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let is_header = |of: &str| kind.eq_ignore_ascii_case(of) && ports.parse::<u8>().is_ok();
        if is_header("Switch") {
            let Some(('S', guid, _)) = peer(fields) else { return Err(malformed) };
            records.entry(guid).or_default().name = short_name(description.unwrap_or_default());
            current = Some(guid);
        } else if is_header("Ca") || is_header("Rt") {
            current = None;
        } else if let Some(record) = current.and_then(|guid| records.get_mut(&guid))
            && fields.strip_prefix('[').is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
        {
            match peer(fields) {
                Some(('S', guid, _)) => _ = record.links.insert(guid, number),
                Some(('H', _, rest)) => _ = record.rails.insert(rail(rest, description).ok_or(malformed)?),
                Some(_) => {}
                None => return Err(malformed),
            }
        }
    }
    if records.is_empty() {
        return Err(Error::NoSwitch);
    }
    list(&records)
}

/// The kind and GUID in `"S-00000000000000a0"`, and what follows them.
fn peer(fields: &str) -> Option<(char, u64, &str)> {
    let (id, rest) = fields.split_once('"')?.1.split_once('"')?;
    let (kind, guid) = id.split_once('-')?;
    Some((kind.parse::<char>().ok()?.to_ascii_uppercase(), u64::from_str_radix(guid, 16).ok()?, rest))
}

/// From `[1](11)`, which is a port and its GUID, and the card's description of itself.
fn rail(port: &str, description: Option<&str>) -> Option<String> {
    let between = |open, close| Some(port.split_once(open)?.1.split_once(close)?.0);
    let number: u8 = between('[', ']')?.parse().ok()?;
    let guid = u64::from_str_radix(between('(', ')')?, 16).ok()?;
    Some(match description.unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
        [host, device] if host != "localhost" => format!("{guid:016x} {host} {device}:{number}"),
        _ => format!("{guid:016x}"),
    })
}

/// A managed switch calls itself `MF0;NAME:MODEL/U1`. A chassis has a slot in that name, and keeps it all.
fn short_name(description: &str) -> &str {
    let own = description.strip_prefix("MF0;").and_then(|rest| rest.split_once(':'));
    own.filter(|(_, model)| model.matches('/').count() <= 1).map_or(description, |(name, _)| name)
}

fn list(records: &BTreeMap<u64, Record>) -> Result<Vec<Switch>, Error> {
    let places: BTreeMap<u64, u32> = records.keys().copied().zip(0..).collect();
    let mut uses = BTreeMap::<&str, usize>::new();
    records.values().for_each(|record| *uses.entry(record.name).or_default() += 1);
    let switch = |(guid, record): (&u64, &Record)| {
        let mut links = Vec::new();
        for (other, line) in &record.links {
            let place = places.get(other).ok_or(Error::CutShort(*line, *other))?;
            if other < guid || !records[other].links.contains_key(guid) {
                links.push(*place);
            }
        }
        // Unmanaged switches all have their model as their name.
        let name = match record.name {
            name if uses[name] == 1 && !name.is_empty() => name.to_owned(),
            _ => format!("S-{guid:016x}"),
        };
        Ok(Switch { name, links, rails: record.rails.iter().cloned().collect() })
    };
    records.iter().map(switch).collect()
}
