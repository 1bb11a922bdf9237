//! Draws a topology as SVG: the tree from left to right, with the rails of a domain in one colour.

use std::collections::HashMap;

use super::{
    topology::{Topology, abridged},
    tree::{Branch, Part},
};

const MARGIN: usize = 20;
const BOX_HEIGHT: usize = 40;
const ROW: usize = 48;
const GAP: usize = 32;
const PADDING: usize = 10;
const LEGEND_ROW: usize = 24;
/// The advance of a 12-pixel monospace font, rounded up.
const CHARACTER: f64 = 7.4;

const PLAIN: &str = "#f1f3f5";
const WHITE: &str = "#ffffff";
/// Light enough for black text. Each rail also names its domain, so nothing rests on colour alone.
const DOMAIN_COLOURS: [&str; 8] =
    ["#a5d8ff", "#ffd8a8", "#b2f2bb", "#fcc2d7", "#d0bfff", "#ffec99", "#99e9f2", "#e6c9a8"];

pub fn render(topology: &Topology) -> String {
    let ids = topology.domains.iter().map(|domain| domain.id.as_str());
    let colours = ids.zip(DOMAIN_COLOURS.into_iter().cycle()).collect();
    let mut canvas =
        Canvas { topology, colours, columns: Vec::new(), body: String::new(), right: 0, bottom: MARGIN };
    if topology.rails.is_empty() {
        canvas.text(MARGIN, MARGIN + 14, "", "This machine has no RDMA devices.");
        canvas.bottom += LEGEND_ROW;
    }
    topology.tree.iter().for_each(|root| canvas.measure(root, 0));
    for root in &topology.tree {
        canvas.branch(root, 0, MARGIN);
        canvas.bottom += PADDING;
    }
    canvas.legend();

    let Canvas { body, right, bottom, .. } = canvas;
    let (width, height) = (right + MARGIN, bottom + MARGIN);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="'DejaVu Sans Mono', Menlo, Consolas, monospace" font-size="12">
<title>RDMA rails and their contention domains</title>
<style>path {{ fill: none; stroke: #868e96 }} .box {{ stroke: #495057 }} .title {{ font-weight: bold }} .detail {{ fill: #343a40 }}</style>
<rect width="{width}" height="{height}" fill="{WHITE}"/>
{body}</svg>
"##
    )
}

struct Canvas<'a> {
    topology: &'a Topology,
    colours: HashMap<&'a str, &'static str>,
    /// The width of the boxes that have children, at each depth.
    columns: Vec<usize>,
    body: String,
    /// How far the drawing reaches so far.
    right: usize,
    bottom: usize,
}

impl Canvas<'_> {
    fn measure(&mut self, branch: &Branch, depth: usize) {
        if self.columns.len() == depth {
            self.columns.push(0);
        }
        if !branch.children.is_empty() {
            self.columns[depth] = self.columns[depth].max(self.box_width(&branch.part));
            branch.children.iter().for_each(|child| self.measure(child, depth + 1));
        }
    }

    /// Draws a branch below all that is drawn already, and returns the height of its box's middle.
    fn branch(&mut self, branch: &Branch, depth: usize, x: usize) -> usize {
        let width =
            if branch.children.is_empty() { self.box_width(&branch.part) } else { self.columns[depth] };
        let (edge, fork, next) = (x + width, x + width + GAP / 2, x + width + GAP);
        let middles: Vec<usize> =
            branch.children.iter().map(|child| self.branch(child, depth + 1, next)).collect();
        let middle = match middles.first().zip(middles.last()) {
            Some((first, last)) => (first + last) / 2,
            None => {
                self.bottom += ROW;
                self.bottom - ROW + BOX_HEIGHT / 2
            }
        };
        for child in middles {
            self.body += &format!("<path d=\"M{edge} {middle}H{fork}V{child}H{next}\"/>\n");
        }

        let fill = match branch.part {
            Part::Rail(index) => {
                self.colours.get(&*self.topology.rails[index].domain).copied().unwrap_or(WHITE)
            }
            Part::Gpu(_) | Part::Vfs(_) => WHITE,
            Part::Numa(..) | Part::Switch(..) => PLAIN,
        };
        self.rectangle(x, middle - BOX_HEIGHT / 2, width, BOX_HEIGHT, fill);
        match self.lines(&branch.part) {
            [title, detail] if detail.is_empty() => self.text(x + PADDING, middle + 4, "title", &title),
            [title, detail] => {
                self.text(x + PADDING, middle - 4, "title", &title);
                self.text(x + PADDING, middle + 12, "detail", &detail);
            }
        }
        middle
    }

    fn lines(&self, part: &Part) -> [String; 2] {
        let title = part.title(&self.topology.rails);
        match part {
            Part::Numa(_, cpus) if !cpus.0.is_empty() => [title, format!("CPUs {cpus}")],
            Part::Switch(address, uplink) => [
                format!("{title} {address}"),
                uplink.map(|rate| format!("uplink {rate}")).unwrap_or_default(),
            ],
            Part::Gpu(address) => [format!("{title} {address}"), String::new()],
            Part::Rail(index) => {
                let rail = &self.topology.rails[*index];
                let details = [
                    rail.pci.map(|pci| pci.to_string()),
                    rail.expected().map(|rate| format!("expect {rate}")),
                    rail.plane.map(|plane| format!("plane {plane}")),
                    Some(rail.note.clone()).filter(|note| !note.is_empty()),
                ];
                [
                    format!("{title} in domain {}", rail.domain),
                    details.into_iter().flatten().collect::<Vec<_>>().join(", "),
                ]
            }
            Part::Numa(..) | Part::Vfs(_) => [title, String::new()],
        }
    }

    fn box_width(&self, part: &Part) -> usize {
        self.lines(part).iter().map(|line| text_width(line)).max().unwrap_or(0) + 2 * PADDING
    }

    fn legend(&mut self) {
        let domains = &self.topology.domains;
        let id_width = domains.iter().map(|domain| text_width(&domain.id)).max().unwrap_or(0);
        for domain in domains {
            let (x, y) = (MARGIN + LEGEND_ROW, self.bottom + 12);
            self.rectangle(MARGIN, self.bottom, 16, 16, self.colours[&*domain.id]);
            self.text(x, y, "title", &domain.id);
            self.text(
                x + id_width + PADDING,
                y,
                "detail",
                &format!("{}: {}", abridged(&domain.rails), domain.reason),
            );
            self.bottom += LEGEND_ROW;
        }
    }

    fn rectangle(&mut self, x: usize, y: usize, width: usize, height: usize, fill: &str) {
        self.body += &format!(
            "<rect class=\"box\" x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"4\" fill=\"{fill}\"/>\n"
        );
        self.right = self.right.max(x + width);
    }

    fn text(&mut self, x: usize, y: usize, class: &str, text: &str) {
        self.body += &(maud::html! { text class=(class) x=(x) y=(y) { (text) } "\n" }).into_string();
        self.right = self.right.max(x + text_width(text));
    }
}

fn text_width(text: &str) -> usize {
    (text.chars().count() as f64 * CHARACTER).ceil() as usize
}
