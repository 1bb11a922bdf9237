//! Adding the cards' part and serial numbers to a report, without reading them again for every report.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use railkeeper_core::{
    allocation::{NodeReport, RailState},
    benchmark::Card,
    ids::RailId,
};
use tokio::task::spawn_blocking;

/// By physical port, with the state in which it was read. A card cannot be swapped without a change of state.
#[derive(Default)]
pub struct Cards(BTreeMap<RailId, (RailState, Option<Card>)>);

impl Cards {
    pub async fn add_to(&mut self, report: &mut NodeReport, root: &Path) {
        let mut seen = BTreeSet::new();
        for rail in &mut report.rails {
            let port = rail.physical_port.unwrap_or(rail.id);
            if !seen.insert(port) {
                continue;
            }
            if self.0.get(&port).is_none_or(|(state, _)| *state != rail.state) {
                let root = root.to_owned();
                let read =
                    spawn_blocking(move || railkeeper_host::card(&root, port.pci)).await.ok().flatten();
                // The numbers of a card that has fallen off the bus are just what a vendor asks for.
                let last =
                    self.0.remove(&port).filter(|_| rail.state == RailState::Failed).and_then(|it| it.1);
                self.0.insert(port, (rail.state, read.or(last)));
            }
            rail.card = self.0[&port].1.clone();
        }
        self.0.retain(|port, _| seen.contains(port));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_card_is_read_when_its_state_changes_and_remembered_while_it_is_gone() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("sys/bus/pci/devices/0000:43:00.0");
        fs::create_dir_all(&dir).unwrap();
        let id = RailId { pci: "43:00.0".parse().unwrap(), port: 1 };
        let mut cards = Cards::default();
        for (state, on_card, expected) in
            [("Active", "A", "A"), ("Active", "B", "A"), ("Failed", "", "A"), ("Active", "C", "C")]
        {
            let data = [b"\x82\x01\x00x\x90\x04\x00SN\x01", on_card.as_bytes()].concat();
            fs::write(dir.join("vpd"), if on_card.is_empty() { &[][..] } else { &data }).unwrap();
            let rails = json!({"rails": [{"id": id, "name": "mlx5_0:1", "domain": "d", "state": state}]});
            let mut report: NodeReport = serde_json::from_value(rails).unwrap();
            cards.add_to(&mut report, root.path()).await;
            assert_eq!(report.rails[0].card.take().unwrap().serial_number.unwrap(), expected);
        }
    }
}
