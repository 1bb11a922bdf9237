//! One thread's queue pairs, and the completion queue and channel that they share.

use std::{ffi::CStr, io, ptr};

use railkeeper_core::benchmark::{Address, Cause, Fault, Traffic, gid::Gid};

use crate::{
    memory::pinning_failed,
    port::{Port, failed},
    pump::entries,
    sys::{self, Owned, checked},
};

/// 4.096 µs × 2^17 is half a second: longer than a busy host pauses, yet with 7 retries a dead path
/// is reported within seconds.
const ACK_TIMEOUT: u8 = 17;
const RETRIES: u8 = 7;
/// To the verbs, 7 retries on "receiver not ready" means for ever.
const RNR_RETRIES: u8 = 7;
/// 0.64 ms.
const RNR_PAUSE: u8 = 12;

/// Where work is posted and completions are collected: a NIC, or memory when the loop itself is measured.
pub trait Nic {
    /// # Safety
    /// `first` must head a valid list of requests, for memory that outlives the queue pair.
    unsafe fn post_send(&mut self, queue_pair: usize, first: *mut sys::ibv_send_wr) -> Result<(), Fault>;

    /// Fills the start of `completions`, and says how far. One that failed is an error.
    fn poll(&mut self, completions: &mut [sys::ibv_wc]) -> Result<usize, Fault>;
}

/// The sizes of a thread's queues.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub queue_pairs: u32,
    pub sends: u32,
    pub receives: u32,
    pub completions: u32,
    /// Bytes that we would like to fit in a request itself, which spares the NIC a read.
    pub inline: u32,
}

pub struct Queues<'a> {
    // Dropped in this order.
    pairs: Vec<Owned<sys::ibv_qp>>,
    completions: Owned<sys::ibv_cq>,
    channel: Owned<sys::ibv_comp_channel>,
    port: &'a Port,
    provider: sys::ibv_context_ops,
    /// Whether the next completion will raise an event.
    armed: bool,
    /// What the device granted.
    pub inline: u32,
}

impl<'a> Queues<'a> {
    pub fn new(port: &'a Port, shape: Shape, access: u32) -> Result<Self, Fault> {
        for (asked, most, what) in [
            (shape.sends.max(shape.receives), port.limits.max_qp_wr, "requests on a queue pair"),
            (shape.completions, port.limits.max_cqe, "completions in a queue"),
        ] {
            if i64::from(asked) > i64::from(most) {
                let message = format!(
                    "the test needs {asked} {what}, and the device allows {most}. Use less depth, or fewer queue pairs"
                );
                return Err(Fault::new(Cause::Unsupported, message));
            }
        }

        let context = port.context.as_ptr();
        // SAFETY: the context outlives `'a`, and the fields are dropped in the right order.
        let channel =
            unsafe { Owned::new(sys::ibv_create_comp_channel(context), sys::ibv_destroy_comp_channel) }
                .map_err(|error| failed("create a completion channel", &error))?;
        // SAFETY: as above.
        let completions = unsafe {
            let queue =
                sys::ibv_create_cq(context, shape.completions as i32, ptr::null_mut(), channel.as_ptr(), 0);
            Owned::new(queue, sys::ibv_destroy_cq)
        }
        .map_err(|error| pinning_failed("create a completion queue", &error))?;
        // SAFETY: the context is open, and its table of functions never changes.
        let provider = unsafe { (*context).ops };
        let mut queues = Self {
            pairs: Vec::new(),
            completions,
            channel,
            port,
            provider,
            armed: false,
            inline: shape.inline,
        };

        for _ in 0..shape.queue_pairs {
            // The only way to learn how much a device takes inline is to ask for it.
            let pair = queues.create_pair(shape).or_else(|_| {
                queues.inline = 0;
                queues.create_pair(shape)
            });
            let pair =
                pair.map_err(|error| pinning_failed("create a reliable-connection queue pair", &error))?;
            let ready = sys::ibv_qp_attr {
                qp_state: sys::IBV_QPS_INIT,
                port_num: port.number,
                qp_access_flags: access,
                ..Default::default()
            };
            modify(&pair, ready, sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS)
                .map_err(|error| failed("initialise a queue pair", &error))?;
            queues.pairs.push(pair);
        }
        Ok(queues)
    }

    fn create_pair(&self, shape: Shape) -> io::Result<Owned<sys::ibv_qp>> {
        let mut attributes = sys::ibv_qp_init_attr {
            send_cq: self.completions.as_ptr(),
            recv_cq: self.completions.as_ptr(),
            cap: sys::ibv_qp_cap {
                max_send_wr: shape.sends,
                max_recv_wr: shape.receives.max(1),
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: self.inline,
            },
            qp_type: sys::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the domain and the completion queue outlive `self.pairs`, where this goes.
        unsafe {
            Owned::new(sys::ibv_create_qp(self.port.pd.as_ptr(), &raw mut attributes), sys::ibv_destroy_qp)
        }
    }

    pub fn numbers(&self) -> Vec<u32> {
        // SAFETY: each queue pair is alive, and its number never changes.
        self.pairs.iter().map(|pair| unsafe { (*pair.as_ptr()).qp_num }).collect()
    }

    /// Makes every queue pair ready to receive from, and to send to, its opposite number.
    pub fn connect(
        &self,
        traffic: &Traffic,
        route: Route,
        own: &Address,
        peer: &Address,
    ) -> Result<(), Fault> {
        let path = sys::ibv_ah_attr {
            grh: sys::ibv_global_route {
                dgid: sys::ibv_gid(peer.gid.octets()),
                sgid_index: route.gid.index,
                hop_limit: 64,
                traffic_class: traffic.traffic_class,
                ..Default::default()
            },
            dlid: peer.lid.unwrap_or(0),
            sl: traffic.service_level,
            is_global: route.global.into(),
            port_num: self.port.number,
            ..Default::default()
        };
        let most_reads = u8::try_from(self.port.limits.max_qp_init_rd_atom).unwrap_or(u8::MAX);
        let mut attributes = sys::ibv_qp_attr {
            ah_attr: path,
            path_mtu: mtu_code(traffic.path_mtu(own.active_mtu, peer.active_mtu)?),
            rq_psn: peer.first_psn,
            sq_psn: own.first_psn,
            max_dest_rd_atomic: own.responder_resources,
            max_rd_atomic: most_reads.min(peer.responder_resources),
            min_rnr_timer: RNR_PAUSE,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RNR_RETRIES,
            ..Default::default()
        };
        let to_receive = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        let to_send = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_TIMEOUT
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY
            | sys::IBV_QP_MAX_QP_RD_ATOMIC;
        for (pair, number) in self.pairs.iter().zip(&peer.queue_pairs) {
            attributes.dest_qp_num = *number;
            // On RoCE, this is where the kernel looks for a route and a neighbour.
            modify(pair, sys::ibv_qp_attr { qp_state: sys::IBV_QPS_RTR, ..attributes }, to_receive).map_err(
                |error| {
                    let (from, to) = (own.gid.to_canonical(), peer.gid.to_canonical());
                    let message = format!(
                        "there is no path from {from} to {to}: {error}. Check the addresses and routes"
                    );
                    Fault::new(Cause::Unreachable, message)
                },
            )?;
            modify(pair, sys::ibv_qp_attr { qp_state: sys::IBV_QPS_RTS, ..attributes }, to_send)
                .map_err(|error| failed("make a queue pair ready to send", &error))?;
        }
        Ok(())
    }

    /// # Safety
    /// `first` must head a valid list of requests, for memory that outlives the queue pair.
    pub unsafe fn post_receive(
        &mut self,
        queue_pair: usize,
        first: *mut sys::ibv_recv_wr,
    ) -> Result<(), Fault> {
        let (post, mut refused) = (self.provider.post_recv.expect(PROVIDED), ptr::null_mut());
        // SAFETY: the queue pair is alive, and the caller vouches for the list.
        checked(unsafe { post(self.pairs[queue_pair].as_ptr(), first, &raw mut refused) })
            .map_err(|error| failed("post a receive", &error))
    }

    /// Posts one signalled request.
    ///
    /// # Safety
    /// `memory` must outlive the queue pair.
    pub unsafe fn post_one(
        &mut self,
        queue_pair: usize,
        mut request: sys::ibv_send_wr,
        memory: &mut sys::ibv_sge,
    ) -> Result<(), Fault> {
        (request.num_sge, request.sg_list, request.next) = (entries(memory), memory, ptr::null_mut());
        request.send_flags |= sys::IBV_SEND_SIGNALED;
        // SAFETY: the list is this one request, and the caller vouches for its memory.
        unsafe { self.post_send(queue_pair, &raw mut request) }
    }

    /// Has the queue pairs drop all that comes to them, as if their cable had been pulled.
    pub fn halt(&self) -> Result<(), Fault> {
        let halted = sys::ibv_qp_attr { qp_state: sys::IBV_QPS_ERR, ..Default::default() };
        let result = self.pairs.iter().try_for_each(|pair| modify(pair, halted, 0));
        result.map_err(|error| failed("halt a queue pair", &error))
    }

    /// Asks for an event at the next completion, and says whether that is news. Those that are already
    /// queued raise none.
    pub fn arm(&mut self) -> Result<bool, Fault> {
        if std::mem::replace(&mut self.armed, true) {
            return Ok(false);
        }
        // SAFETY: the completion queue is alive.
        checked(unsafe { self.provider.req_notify_cq.expect(PROVIDED)(self.completions.as_ptr(), 0) })
            .map_err(|error| failed("ask for a completion event", &error))?;
        Ok(true)
    }

    /// What to wait on for an event.
    pub fn bell(&self) -> libc::pollfd {
        // SAFETY: the channel is alive, and its descriptor never changes.
        libc::pollfd { fd: unsafe { (*self.channel.as_ptr()).fd }, events: libc::POLLIN, revents: 0 }
    }

    /// Takes the event that has come, which disarms the queue.
    pub fn take_event(&mut self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: every pointer is to a live local or object. The event is acknowledged at once, because
        // destroying the queue would wait for that.
        unsafe {
            if sys::ibv_get_cq_event(self.channel.as_ptr(), &raw mut queue, &raw mut context) == 0 {
                sys::ibv_ack_cq_events(queue, 1);
            }
        }
        self.armed = false;
    }

    #[cold]
    fn explain(&self, completion: &sys::ibv_wc) -> Fault {
        if let Err(down) = self.port.check_up() {
            return down;
        }
        // SAFETY: the library returns a static C string for any status.
        let status = unsafe { CStr::from_ptr(sys::ibv_wc_status_str(completion.status)) }.to_string_lossy();
        let detail = format!("{status}, vendor error {:#x}", completion.vendor_err);
        match completion.status {
            sys::IBV_WC_RETRY_EXC_ERR => Fault::new(
                Cause::Unreachable,
                format!(
                    "the far end does not answer ({detail}). Check that the fabric connects the two rails"
                ),
            ),
            sys::IBV_WC_REM_INV_REQ_ERR => Fault::new(
                Cause::Unsupported,
                format!("the far end does not support the operation ({detail})"),
            ),
            _ => Fault::new(Cause::Unreachable, format!("a transfer failed ({detail})")),
        }
    }
}

const PROVIDED: &str = "every provider has the fast-path functions";

impl Nic for Queues<'_> {
    #[inline]
    unsafe fn post_send(&mut self, queue_pair: usize, first: *mut sys::ibv_send_wr) -> Result<(), Fault> {
        let (post, mut refused) = (self.provider.post_send.expect(PROVIDED), ptr::null_mut());
        // SAFETY: the queue pair is alive, and the caller vouches for the list.
        checked(unsafe { post(self.pairs[queue_pair].as_ptr(), first, &raw mut refused) })
            .map_err(|error| failed("post the operation", &error))
    }

    #[inline]
    fn poll(&mut self, completions: &mut [sys::ibv_wc]) -> Result<usize, Fault> {
        let poll = self.provider.poll_cq.expect(PROVIDED);
        // SAFETY: the completion queue is alive, and the slice has room for that many.
        let count =
            unsafe { poll(self.completions.as_ptr(), completions.len() as i32, completions.as_mut_ptr()) };
        let count = usize::try_from(count)
            .map_err(|_| Fault::new(Cause::SetupFailed, "the completion queue has failed"))?;
        match completions[..count].iter().find(|completion| completion.status != sys::IBV_WC_SUCCESS) {
            Some(completion) => Err(self.explain(completion)),
            None => Ok(count),
        }
    }
}

/// How packets leave a port.
#[derive(Debug, Clone, Copy)]
pub struct Route {
    pub gid: Gid,
    /// Whether they carry GIDs. Within an InfiniBand subnet, LIDs are enough.
    pub global: bool,
}

fn modify(pair: &Owned<sys::ibv_qp>, mut attributes: sys::ibv_qp_attr, mask: u32) -> io::Result<()> {
    // SAFETY: the queue pair is alive, and the attributes are only read.
    checked(unsafe { sys::ibv_modify_qp(pair.as_ptr(), &raw mut attributes, mask | sys::IBV_QP_STATE) })
}

pub fn mtu_bytes(code: u32) -> u32 {
    128 << code.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096)
}

fn mtu_code(bytes: u32) -> u32 {
    bytes.clamp(256, 4096).ilog2() - 7
}
