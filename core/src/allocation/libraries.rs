//! The variables that tell communication libraries which rails to use.

use super::grant::names;
use crate::inventory::Rail;

/// As many as UCX stripes one message over.
const MOST_UCX_RAILS: usize = 4;

pub(super) fn variables(rails: &[&Rail]) -> impl Iterator<Item = (String, String)> {
    let names = names(rails);
    let mut devices: Vec<&str> = rails.iter().map(|rail| rail.device.as_str()).collect();
    devices.dedup();
    let mut variables = vec![
        // Without the `=`, NCCL takes mlx5_1 to mean mlx5_10 as well.
        ("NCCL_IB_HCA", format!("={names}")),
        ("UCX_NET_DEVICES", names.clone()),
        ("NVSHMEM_HCA_LIST", names),
        ("MV2_IBA_HCA", devices.join(":")),
        ("MV2_NUM_HCAS", devices.len().to_string()),
        ("MVP_IBA_HCA", devices.join(":")),
        ("MVP_NUM_HCAS", devices.len().to_string()),
    ];
    if rails.len() > 1 {
        // By itself UCX uses two rails for rendezvous, and one for RMA.
        let count = rails.len().min(MOST_UCX_RAILS).to_string();
        variables.extend([("UCX_MAX_RNDV_RAILS", count.clone()), ("UCX_MAX_RMA_RAILS", count)]);
    }
    match devices[..] {
        [only] => variables.extend(["FI_VERBS_DEVICE_NAME", "PSM3_NIC"].map(|name| (name, only.to_owned()))),
        // Before 2.6, libfabric takes a list for one name, and finds nothing. Unasked, it finds what it can open.
        _ => variables.push(("PSM3_NIC", format!("@({})", devices.join("|")))),
    }
    variables.into_iter().map(|(name, value)| (name.to_owned(), value))
}
