//! Sharing out a node's physical cores among its exclusive units.

use std::collections::BTreeMap;

use crate::cpus::CpuSet;

/// Gives each unit a run of the cores that are local to its rails. Runs, because neighbouring cores share
/// caches. The shares are disjoint unless units outnumber their cores, when each still gets one.
pub(super) fn deal(cores: &[CpuSet], localities: &[Vec<&CpuSet>]) -> Vec<CpuSet> {
    let mut by_takers: BTreeMap<Vec<usize>, Vec<&CpuSet>> = BTreeMap::new();
    for core in cores {
        let is_local = |unit: &usize| localities[*unit].iter().any(|local| !local.0.is_disjoint(&core.0));
        by_takers.entry((0..localities.len()).filter(is_local).collect()).or_default().push(core);
    }
    let mut shares = vec![CpuSet::default(); localities.len()];
    for (takers, cores) in by_takers {
        for (place, unit) in takers.iter().enumerate() {
            let start = place * cores.len() / takers.len();
            let end = ((place + 1) * cores.len() / takers.len()).max(start + 1);
            shares[*unit].0.extend(cores[start..end].iter().flat_map(|core| &core.0));
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dealt(cores: &[&str], localities: &[&str]) -> Vec<String> {
        let parse = |lists: &[&str]| lists.iter().map(|list| list.parse().unwrap()).collect::<Vec<CpuSet>>();
        let localities = parse(localities);
        let localities: Vec<_> = localities.iter().map(|local| vec![local]).collect();
        deal(&parse(cores), &localities).iter().map(CpuSet::to_string).collect()
    }

    #[test]
    fn the_threads_of_one_core_go_to_one_unit() {
        let cores = ["0,6", "1,7", "2,8", "3,9", "4,10", "5,11"];
        assert_eq!(dealt(&cores, &["0-3,6-9", "0-3,6-9", "4-5,10-11"]), ["0-1,6-7", "2-3,8-9", "4-5,10-11"]);
    }

    #[test]
    fn units_that_outnumber_their_cores_still_get_one_each() {
        assert_eq!(dealt(&["0", "1"], &["0-1"; 4]), ["0", "0", "1", "1"]);
    }
}
