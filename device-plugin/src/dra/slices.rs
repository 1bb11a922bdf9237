//! Keeping the node's ResourceSlices true to the offer. A restarting kubelet deletes them, so they are watched.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::resource::v1::{
    self as api, DeviceAttribute, ResourcePool, ResourceSlice, ResourceSliceSpec,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams},
    runtime::watcher::Config,
};
use railkeeper_core::{
    allocation::{self, Attribute, Device},
    pool::DRIVER,
};
use railkeeper_crds::{mirror::Mirror, retry::Retry};
use tokio::time::sleep;

use super::{Dra, SLICES, claims::slice_pool};

const DEVICES_PER_SLICE: usize = 128;
/// Lets the watch show our own writes before the next comparison.
const AFTER_WRITING: Duration = Duration::from_millis(200);

#[derive(Debug, Default, PartialEq)]
struct Changes {
    delete: Vec<String>,
    /// By name.
    write: BTreeMap<String, ResourceSliceSpec>,
}

pub async fn publish(dra: &Dra) -> Result<()> {
    let api: Api<ResourceSlice> = Api::all(dra.client.clone());
    let fields = format!("spec.nodeName={},spec.driver={DRIVER}", dra.node);
    let mut existing = Mirror::new(api.clone(), Config::default().fields(&fields)).filled().await;
    let mut news = dra.desk.changes();
    let mut retry = Retry::default();
    loop {
        news.mark_unchanged();
        let pools = {
            let allocator = dra.desk.allocator();
            allocation::devices(&allocator.layout, &allocator.offer(), &dra.outcome.borrow().facts)
        };
        let changes = plan(&dra.node, &pools, &existing.all());
        let is_idle = changes == Changes::default();
        let problem = apply(dra, &api, changes).await.err().map(|error| error.to_string());
        retry.note(problem.is_none());
        dra.unserved.set(SLICES, problem);
        if !is_idle {
            sleep(AFTER_WRITING).await;
        }
        tokio::select! {
            changed = news.changed() => changed?,
            () = existing.changed() => {}
            () = retry.due() => {}
        }
    }
}

async fn apply(dra: &Dra, api: &Api<ResourceSlice>, changes: Changes) -> kube::Result<()> {
    for name in changes.delete {
        api.delete(&name, &DeleteParams::default()).await?;
    }
    // The Node owns the RailNode, and should take the slices with it too.
    let owner_references = dra.own_node.get(&dra.node).map(|node| node.owner_references().to_vec());
    for (name, spec) in changes.write {
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            owner_references: owner_references.clone(),
            ..ObjectMeta::default()
        };
        api.patch(
            &name,
            &PatchParams::apply("railkeeper-agent").force(),
            &Patch::Apply(ResourceSlice { metadata, spec }),
        )
        .await?;
    }
    Ok(())
}

/// The scheduler uses a pool only when all its slices are of its newest generation.
fn plan(node: &str, pools: &BTreeMap<String, Vec<Device>>, existing: &[Arc<ResourceSlice>]) -> Changes {
    let mut left: BTreeMap<String, &ResourceSliceSpec> =
        existing.iter().map(|slice| (slice.name_any(), &slice.spec)).collect();
    let mut write = BTreeMap::new();
    for (pool, devices) in pools {
        let name = slice_pool(node, pool);
        let generation = left
            .values()
            .filter(|spec| spec.pool.name == name)
            .map(|spec| spec.pool.generation)
            .max()
            .unwrap_or(0);
        let slices = |generation| {
            let chunks = devices.chunks(DEVICES_PER_SLICE);
            let header =
                ResourcePool { name: name.clone(), generation, resource_slice_count: chunks.len() as i64 };
            chunks.enumerate().map(move |(index, devices)| {
                let spec = ResourceSliceSpec {
                    driver: DRIVER.to_owned(),
                    node_name: Some(node.to_owned()),
                    pool: header.clone(),
                    devices: Some(devices.iter().map(device).collect()),
                    ..ResourceSliceSpec::default()
                };
                (format!("{node}.{DRIVER}.{pool}.{index}"), spec)
            })
        };
        let unchanged: Vec<bool> =
            slices(generation).map(|(name, spec)| left.remove(&name) == Some(&spec)).collect();
        if unchanged.contains(&false) {
            write.extend(slices(generation + 1));
        }
    }
    Changes { delete: left.into_keys().collect(), write }
}

fn device(device: &Device) -> api::Device {
    let attribute = |(name, value): (&&str, &Attribute)| {
        let value = match value {
            Attribute::Text(text) => {
                DeviceAttribute { string: Some(text.clone()), ..DeviceAttribute::default() }
            }
            Attribute::Number(number) => DeviceAttribute { int: Some(*number), ..DeviceAttribute::default() },
        };
        ((*name).to_owned(), value)
    };
    api::Device {
        name: device.name.clone(),
        attributes: Some(device.attributes.iter().map(attribute).collect()),
        ..api::Device::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pools(devices: usize) -> BTreeMap<String, Vec<Device>> {
        let device = |number| Device { name: format!("d{number}"), attributes: BTreeMap::new() };
        [("light".to_owned(), (0..devices).map(device).collect())].into()
    }

    #[test]
    fn a_pool_that_changes_gets_a_new_generation_in_all_its_slices_and_one_at_rest_is_left_alone() {
        let slice = |(name, spec)| {
            Arc::new(ResourceSlice { metadata: ObjectMeta { name: Some(name), ..Default::default() }, spec })
        };
        let existing: Vec<_> = plan("n", &pools(300), &[]).write.into_iter().map(slice).collect();
        assert_eq!(plan("n", &pools(300), &existing), Changes::default());

        let shrunk = plan("n", &pools(200), &existing);
        assert_eq!(shrunk.delete, ["n.railkeeper.dev.light.2"]);
        let headers: Vec<_> = shrunk
            .write
            .values()
            .map(|spec| (spec.pool.generation, spec.pool.resource_slice_count))
            .collect();
        assert_eq!(headers, [(2, 2), (2, 2)]);
        assert_eq!(plan("n", &pools(0), &existing).delete.len(), 3);
    }
}
