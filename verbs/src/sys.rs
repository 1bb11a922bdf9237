//! The part of libibverbs' ABI that the engine uses.
//!
//! It is declared by hand because it is small and frozen, and generating it would need libclang and a
//! copy of rdma-core. A test holds every offset and constant to the system's `infiniband/verbs.h`.
//! Structures that only the library allocates are cut short after the last field that we read.

#![allow(non_camel_case_types)]

#[cfg(test)]
mod layout;

use std::ffi::{c_char, c_int, c_uint, c_void};

macro_rules! constants {
    ($($name:ident = $value:expr),* $(,)?) => {
        $(pub const $name: u32 = $value;)*
        #[cfg(test)]
        const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    IBV_TRANSPORT_IB = 0, IBV_PORT_ACTIVE = 4, IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1,
    IBV_GID_TYPE_ROCE_V1 = 1, IBV_GID_TYPE_ROCE_V2 = 2, IBV_ATOMIC_NONE = 0, IBV_MTU_256 = 1, IBV_MTU_4096 = 5,

    IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
    IBV_ACCESS_REMOTE_ATOMIC = 8, IBV_ACCESS_RELAXED_ORDERING = 1 << 20,

    IBV_QPT_RC = 2, IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
    IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4, IBV_QP_PORT = 1 << 5,
    IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10,
    IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
    IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
    IBV_QP_DEST_QPN = 1 << 20,

    IBV_WR_RDMA_WRITE = 0, IBV_WR_RDMA_WRITE_WITH_IMM = 1, IBV_WR_SEND = 2, IBV_WR_SEND_WITH_IMM = 3,
    IBV_WR_RDMA_READ = 4, IBV_WR_ATOMIC_CMP_AND_SWP = 5, IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
    IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8,

    IBV_WC_SUCCESS = 0, IBV_WC_REM_INV_REQ_ERR = 9, IBV_WC_RETRY_EXC_ERR = 12, IBV_WC_RECV = 128,
}

/// Declares C structures for which all zeros is a valid value.
macro_rules! structures {
    ($($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            $(#[$meta])*
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is an integer, a raw pointer, an optional function pointer, or
                    // an array, structure or union of those.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*
        /// The name, size and fields of each.
        #[cfg(test)]
        const STRUCTURES: &[(&str, usize, &[(&str, usize)])] = &[$(
            (stringify!($name), size_of::<$name>(), &[$((stringify!($field), std::mem::offset_of!($name, $field))),*])
        ),*];
    };
}

pub enum ibv_pd {}

#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct ibv_gid(pub [u8; 16]);

#[repr(C)]
#[derive(Clone, Copy)]
pub union ibv_send_target {
    pub rdma: ibv_rdma_target,
    pub atomic: ibv_atomic_target,
}

impl ibv_send_target {
    pub fn rdma(remote_addr: u64, rkey: u32) -> Self {
        Self { rdma: ibv_rdma_target { remote_addr, rkey } }
    }

    pub fn atomic(remote_addr: u64, rkey: u32, compare_add: u64, swap: u64) -> Self {
        Self { atomic: ibv_atomic_target { remote_addr, compare_add, swap, rkey } }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ibv_rdma_target {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ibv_atomic_target {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

type Post<Request> = Option<unsafe extern "C" fn(*mut ibv_qp, *mut Request, *mut *mut Request) -> c_int>;

// Fields whose names begin with an underscore stand for some that we do not use.
structures! {
    ibv_device { _ops: [usize; 2], node_type: c_int, transport_type: u32 }
    ibv_context { device: *mut ibv_device, ops: ibv_context_ops }
    /// The fast path is inline in the header: it calls the provider through this table.
    ibv_context_ops {
        _before_poll: [usize; 11],
        poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _before_post: [usize; 12],
        post_send: Post<ibv_send_wr>,
        post_recv: Post<ibv_recv_wr>,
    }
    ibv_comp_channel { context: *mut ibv_context, fd: c_int }
    ibv_cq { context: *mut ibv_context }
    ibv_qp { _owners: [usize; 6], handle: u32, qp_num: u32 }
    ibv_mr { _owners: [usize; 2], addr: *mut c_void, length: usize, handle: u32, lkey: u32, rkey: u32 }

    ibv_device_attr {
        _identity: [u64; 12], _ids: [u32; 3], max_qp: c_int, max_qp_wr: c_int, _sges: [u32; 4],
        max_cqe: c_int, max_mr: c_int, max_pd: c_int, max_qp_rd_atom: c_int, _ee: [u32; 2],
        max_qp_init_rd_atom: c_int, _ee_init: u32, atomic_cap: u32, _limits: [u32; 14], _keys: [u8; 3],
        phys_port_cnt: u8,
    }
    ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, _counters: [u32; 4], pkey_tbl_len: u16,
        lid: u16, _link: [u8; 10], link_layer: u8, flags: u8, _room_to_grow: [u32; 8],
    }
    ibv_gid_entry { gid: ibv_gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32 }

    ibv_global_route { dgid: ibv_gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8 }
    ibv_ah_attr {
        grh: ibv_global_route, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    ibv_qp_cap { max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32, max_inline_data: u32 }
    ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: *mut ibv_cq, recv_cq: *mut ibv_cq, srq: *mut c_void, cap: ibv_qp_cap,
        qp_type: u32, sq_sig_all: c_int,
    }
    ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32, rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: c_uint, cap: ibv_qp_cap, ah_attr: ibv_ah_attr, alt_ah_attr: ibv_ah_attr,
        pkey_index: u16, alt_pkey_index: u16, en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8,
        max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, rate_limit: u32,
    }

    ibv_sge { addr: u64, length: u32, lkey: u32 }
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *mut ibv_sge, num_sge: c_int, opcode: u32, send_flags: c_uint,
        imm_data: u32, wr: ibv_send_target, _other_transports: [u64; 7],
    }
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *mut ibv_sge, num_sge: c_int }
    ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32, qp_num: u32,
        _source: [u32; 4],
    }
}

#[link(name = "ibverbs")]
unsafe extern "C" {
    pub safe fn ibv_wc_status_str(status: u32) -> *const c_char;

    pub fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
    pub fn ibv_free_device_list(list: *mut *mut ibv_device);
    pub fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char;
    pub fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
    pub fn ibv_close_device(context: *mut ibv_context) -> c_int;
    pub fn ibv_query_device(context: *mut ibv_context, attr: *mut ibv_device_attr) -> c_int;
    pub fn ibv_query_port(context: *mut ibv_context, port: u8, attr: *mut ibv_port_attr) -> c_int;
    pub fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        most: usize,
        flags: u32,
        entry_size: usize,
    ) -> isize;

    pub fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
    pub fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
    pub fn ibv_reg_mr_iova2(
        pd: *mut ibv_pd,
        addr: *mut c_void,
        length: usize,
        iova: u64,
        access: c_uint,
    ) -> *mut ibv_mr;
    pub fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;

    pub fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
    pub fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
    pub fn ibv_create_cq(
        context: *mut ibv_context,
        entries: c_int,
        cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
        vector: c_int,
    ) -> *mut ibv_cq;
    pub fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
    pub fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel,
        cq: *mut *mut ibv_cq,
        cq_context: *mut *mut c_void,
    ) -> c_int;
    pub fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint);

    pub fn ibv_create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr) -> *mut ibv_qp;
    pub fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: u32) -> c_int;
    pub fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
}

/// Something that libibverbs made, and the function that frees it.
pub struct Owned<T> {
    pointer: std::ptr::NonNull<T>,
    free: unsafe extern "C" fn(*mut T) -> c_int,
}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned, or `errno` if that was null.
    ///
    /// # Safety
    /// `free` must be the pointer's destructor. Whatever is made from this must be dropped before it.
    pub unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T) -> c_int) -> std::io::Result<Self> {
        std::ptr::NonNull::new(pointer)
            .map(|pointer| Self { pointer, free })
            .ok_or_else(std::io::Error::last_os_error)
    }

    pub fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`. It can fail only if the device has gone, and then the kernel
        // has freed the object already.
        unsafe { (self.free)(self.as_ptr()) };
    }
}

/// The result of a call that returns 0 or an error number.
pub fn checked(code: c_int) -> std::io::Result<()> {
    match code {
        0 => Ok(()),
        // A few providers return -1 and set errno instead.
        -1 => Err(std::io::Error::last_os_error()),
        _ => Err(std::io::Error::from_raw_os_error(code.saturating_abs())),
    }
}
