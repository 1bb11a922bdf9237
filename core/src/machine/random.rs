//! Random machines, for property tests.

use proptest::{collection::vec, option, prelude::*, sample::select};

use super::{
    Machine,
    builder::{self, Part, gpu, nic, switch},
};

/// Machines of up to a few dozen rails: nested switches, flat buses, GPUs, cards with two ports or
/// two functions, VFs, uncabled ports, and unknown rates and NUMA nodes.
pub fn machines() -> impl Strategy<Value = Machine> {
    vec((shapes(), option::weighted(0.9, 0..3u32)), 1..5).prop_map(|roots| {
        let mut bus = 0;
        let mut parts = Vec::new();
        for (shape, numa) in roots {
            parts.extend(shape.build(&mut bus).into_iter().map(|part| part.numa(numa)));
        }
        builder::machine(parts)
    })
}

#[derive(Debug, Clone)]
enum Shape {
    Card {
        link: Option<f64>,
        rate: Option<f64>,
        functions: u8,
        ports: u8,
        vfs: u16,
        ethernet: bool,
        down: bool,
    },
    Gpu,
    Switch {
        link: Option<f64>,
        children: Vec<Shape>,
    },
}

fn shapes() -> impl Strategy<Value = Shape> {
    let link = || option::weighted(0.9, select(&[114.0, 228.0, 456.0][..]));
    let rate = option::weighted(0.9, select(&[100.0, 200.0, 400.0][..]));
    let one_or_two = || select(&[1, 1, 1, 2][..]);
    let rarely = || proptest::bool::weighted(0.15);
    let card = (link(), rate, one_or_two(), one_or_two(), select(&[0, 0, 0, 1, 3][..]), rarely(), rarely())
        .prop_map(|(link, rate, functions, ports, vfs, ethernet, down)| Shape::Card {
            link,
            rate,
            functions,
            ports,
            vfs,
            ethernet,
            down,
        });
    prop_oneof![4 => card, 1 => Just(Shape::Gpu)].prop_recursive(2, 8, 3, move |inner| {
        (link(), vec(inner, 1..4)).prop_map(|(link, children)| Shape::Switch { link, children })
    })
}

impl Shape {
    fn build(self, last_bus: &mut u8) -> Vec<Part> {
        *last_bus += 1;
        let bus = *last_bus;
        let address = |function: u8| format!("{bus:02x}:00.{function}");
        match self {
            Self::Gpu => vec![gpu(&address(0))],
            Self::Switch { link, children } => {
                let children = children.into_iter().flat_map(|child| child.build(last_bus));
                vec![switch(&address(0), children).link(link)]
            }
            Self::Card { link, rate, functions, ports, vfs, ethernet, down } => (0..functions)
                .map(|function| nic(&address(function)).link(link).rate(rate).ports(ports).vfs(vfs))
                .map(|part| if ethernet { part.ethernet() } else { part })
                .map(|part| if down { part.down() } else { part })
                .collect(),
        }
    }
}
