//! Reads topology files, whichever kind they turn out to be.
//!
//! libhwloc refuses XML newer than itself, and can drop the devices that follow a comment, so both
//! kinds are read here.

mod hwloc;
mod nccl;

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use railkeeper_core::{
    contention::Contention,
    cpus::CpuSet,
    ids::{PciAddress, RailId},
    machine::{Function, Machine, Port, Role},
};
use roxmltree::{Document, Node, ParsingOptions};

use crate::{Error, tree};

/// The export of a machine with a thousand CPUs is about 2 MiB.
pub const LARGEST_FILE: u64 = 16 << 20;
const DEEPEST_NESTING: usize = 64;
const MOST_DEVICES: usize = 4096;
const MOST_GPUS: usize = 256;
/// As many as Linux supports.
const MOST_CPUS: usize = 8192;
/// Over all NICs, each of which has its own list.
const MOST_LOCAL_CPUS: usize = MOST_DEVICES * 512;

/// Reads a text file of at most `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::Read { path: path.to_owned(), cause })?;
    if bytes.len() as u64 > limit {
        return Err(Error::TooLarge { path: path.to_owned(), limit });
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Parses hwloc XML of version 1, 2 or 3, or an NCCL topology file.
pub fn parse(text: &str) -> Result<Machine, Error> {
    let text = text.trim_start_matches('\u{feff}');
    match text.trim_start() {
        "" => return Err(Error::Empty),
        start if !start.starts_with('<') => return Err(Error::NotXml),
        // Both can make a small file take minutes to parse.
        _ if text.contains("<!ENTITY") || text.matches("xmlns").count() > 16 => {
            return Err(Error::Declarations);
        }
        _ => {}
    }
    // XML allows nothing before a declaration, but text pasted into YAML often begins with a newline.
    let text = Some(text.trim_start()).filter(|start| start.starts_with("<?xml")).unwrap_or(text);
    let options = ParsingOptions { allow_dtd: true, nodes_limit: 1 << 20, ..ParsingOptions::default() };
    let document = Document::parse_with_options(text, options).map_err(Error::Malformed)?;
    let root = document.root_element();
    if let Some(node) = root.descendants().find(|node| node.ancestors().nth(DEEPEST_NESTING).is_some()) {
        return Err(problem(node, format!("elements are nested more than {DEEPEST_NESTING} deep")));
    }
    let mut machine = match root.tag_name().name() {
        "topology" => hwloc::read(root)?,
        "system" => nccl::read(root)?,
        other => {
            return Err(problem(
                root,
                format!("expected hwloc's <topology> or NCCL's <system>, and found <{other}>"),
            ));
        }
    };
    tree::tidy(&mut machine);
    Ok(machine)
}

/// The machine with the tree of the policy's NCCL topology file, if the policy has one.
pub fn apply_nccl_topology(machine: &Machine, contention: &Contention) -> Result<Machine, Error> {
    let mut machine = machine.clone();
    if let Some(text) = &contention.nccl_topology {
        let unusable = |cause| Error::PolicyTopology(Box::new(cause));
        let named = machine.adopt_tree(&parse(text).map_err(unusable)?);
        if named == 0 && !machine.ports.is_empty() {
            return Err(unusable(Error::OtherMachine));
        }
        tree::tidy(&mut machine);
    }
    Ok(machine)
}

/// A machine that is being read, kept within limits.
#[derive(Default)]
struct Draft {
    machine: Machine,
    rails: BTreeSet<RailId>,
    nics: usize,
    gpus: usize,
    local_cpus: usize,
}

impl Draft {
    /// The first mention of an address stands, which also rules out a bridge beneath itself.
    fn add_function(&mut self, node: Node, address: PciAddress, function: Function) -> Result<(), Error> {
        self.nics += usize::from(function.role == Role::Nic);
        self.gpus += usize::from(function.role == Role::Gpu);
        if self.nics > MOST_DEVICES || self.gpus > MOST_GPUS {
            return Err(problem(
                node,
                format!("there are more than {MOST_DEVICES} NICs or {MOST_GPUS} GPUs"),
            ));
        }
        self.local_cpus += function.local_cpus.0.len();
        if self.local_cpus > MOST_LOCAL_CPUS {
            return Err(problem(node, "no machine has this many NICs beside this many CPUs".to_owned()));
        }
        self.machine.pci.entry(address).or_insert(function);
        Ok(())
    }

    fn add_port(&mut self, node: Node, port: Port) -> Result<(), Error> {
        if self.rails.len() == MOST_DEVICES {
            return Err(problem(node, format!("there are more than {MOST_DEVICES} RDMA ports")));
        }
        if self.rails.insert(port.id) {
            self.machine.ports.push(port);
        }
        Ok(())
    }
}

fn problem(node: Node, problem: String) -> Error {
    Error::Element { line: node.document().text_pos_at(node.range().start).row, problem }
}

fn children<'a, 'input>(node: Node<'a, 'input>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

fn address(node: Node, attribute: &str) -> Result<PciAddress, Error> {
    let text =
        node.attribute(attribute).ok_or_else(|| problem(node, format!("a PCI device has no {attribute}")))?;
    text.trim().parse().map_err(|error| problem(node, format!("{attribute}: {error}")))
}

/// Reads a bit mask: 32-bit hexadecimal words, the highest first. hwloc leaves a zero word empty.
fn mask(node: Node, attribute: &str) -> Result<Option<CpuSet>, Error> {
    let Some(text) = node.attribute(attribute) else { return Ok(None) };
    let mut bits = Vec::new();
    for (index, word) in text.rsplit(',').map(|word| word.trim().trim_start_matches("0x")).enumerate() {
        // `f...f` stands for the endless ones of a set that is not restricted.
        let word = if matches!(word, "" | "f...f") { Some(0) } else { u32::from_str_radix(word, 16).ok() };
        let word = word.filter(|_| index < MOST_CPUS / 32).ok_or_else(|| {
            problem(
                node,
                format!("{attribute} is not a mask of up to {MOST_CPUS} bits, such as 0000ffff,ffffffff"),
            )
        })?;
        bits.extend((0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| index as u32 * 32 + bit));
    }
    Ok(Some(bits.into_iter().collect()))
}
