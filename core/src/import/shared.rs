//! An entry of the shared-device plugin's `configList`: each of its units grants every NIC that it selects.

use serde_json::Value;

use super::fields::{Fields, Remarks};
use crate::{
    pool::{Grant, MOST_SLOTS, Mode, Pool},
    selector::RailSelector,
};

pub fn pool(entry: &Value, remarks: &mut Remarks) -> Pool {
    let mut fields = Fields::of(entry, remarks);
    let resource_name = fields.resource(|_| "rdma".to_owned());

    let units: u64 = fields.scalar("rdmaHcaMax", "a whole number from 1").unwrap_or(0);
    let slots = u32::try_from(units).map_or(MOST_SLOTS, |units| units.min(MOST_SLOTS));
    if units == 0 {
        fields.refuse("without an rdmaHcaMax of 1 or more, the plugin offers none of it".to_owned());
    } else if units > slots.into() {
        fields
            .remarks
            .losses
            .push(format!("gets {slots} units, the most there can be, for an rdmaHcaMax of {units}"));
    }

    let devices = RailSelector { netdevs: fields.names("devices"), ..RailSelector::default() };
    let selectors = fields.take("selectors").map(|value| selector(value, fields.remarks)).unwrap_or_default();
    let mut given = [devices, selectors].into_iter().filter(|selector| *selector != RailSelector::default());
    let rails = given.next();
    if given.next().is_some() {
        fields.refuse("it has both devices and selectors, which the plugin refuses too: keep one".to_owned());
    }
    fields.finish(Value::is_string);
    if rails.is_none() && remarks.refusals.is_empty() {
        remarks
            .refusals
            .push("it has neither devices nor selectors, which the plugin refuses too".to_owned());
    }
    Pool {
        resource_name,
        rails,
        slots: Some(slots),
        grant: Some(Grant::AllRails),
        ..Pool::new("pool", Mode::Shared)
    }
}

fn selector(value: &Value, remarks: &mut Remarks) -> RailSelector {
    let mut fields = Fields::of(value, remarks);
    let selector = RailSelector {
        vendors: fields.numbers("vendors"),
        device_ids: fields.numbers("deviceIDs"),
        drivers: fields.drivers(),
        netdevs: fields.names("ifNames"),
        link_types: fields.link_types(),
        ..RailSelector::default()
    };
    fields.finish(|_| false);
    selector
}
