//! Queue pairs on one port that all lead to one peer, and the address by which that reaches them.

use railkeeper_core::benchmark::{Address, Cause, Fault, Traffic};

use crate::{
    memory::Memory,
    port::Port,
    queues::{Queues, Route, Shape, mtu_bytes},
    sys,
};

pub struct Link<'a> {
    pub queues: Queues<'a>,
    pub address: Address,
    route: Route,
}

impl<'a> Link<'a> {
    /// The address names the first region of `memory`.
    pub fn open(
        port: &'a Port,
        traffic: &Traffic,
        shape: Shape,
        memory: &Memory,
        seed: u64,
    ) -> Result<Self, Fault> {
        let state = port.check_up()?;
        let ethernet = u32::from(state.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let needs_gids = u32::from(state.flags) & sys::IBV_QPF_GRH_REQUIRED != 0;
        let route = Route {
            gid: port.gid(&state, traffic.gid_index)?,
            global: ethernet || needs_gids || traffic.gid_index.is_some() || traffic.traffic_class != 0,
        };
        // Each region says for itself whether it takes atomics.
        let access =
            sys::IBV_ACCESS_REMOTE_WRITE | sys::IBV_ACCESS_REMOTE_READ | port.atomic_access().unwrap_or(0);
        let queues = Queues::new(port, shape, access)?;
        let address = Address {
            lid: (!ethernet).then_some(state.lid),
            gid: route.gid.address,
            active_mtu: mtu_bytes(state.active_mtu),
            queue_pairs: queues.numbers(),
            // Stray packets of an earlier step, to a queue pair of the same number, are then out of sequence.
            first_psn: (seed >> 8) as u32 & 0xff_ffff,
            responder_resources: port.limits.max_qp_rd_atom.try_into().unwrap_or(u8::MAX),
            buffer: memory.address(),
            rkey: memory.rkeys()[0],
            window: None,
        };
        Ok(Self { queues, address, route })
    }

    pub fn connect(&self, traffic: &Traffic, peer: &Address) -> Result<(), Fault> {
        if peer.queue_pairs.len() != self.address.queue_pairs.len() {
            return Err(Fault::new(Cause::Refused, "the far end has a different number of queue pairs"));
        }
        if peer.lid.is_some() != self.address.lid.is_some() {
            return Err(Fault::new(Cause::Unsupported, "one end is InfiniBand, and the other is Ethernet"));
        }
        self.queues.connect(traffic, self.route, &self.address, peer)
    }
}
