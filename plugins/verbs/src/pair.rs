//! Reliable queue pairs.

use crate::hca::{Hca, element};
use crate::table::{Errno, Handle, Opcode, Path, QueuePairPlan, WorkRequest};
use crate::{attempt, done, made};
use ibverbs_sys::*;
use std::ptr::null_mut;

/// A packet is sent again after 4 us times two to this power, about a second.
const TIMEOUT: u8 = 18;
/// Software RoCE takes seven to mean for ever.
const RETRIES: u8 = 6;
/// A receiver without a buffer is tried again after 0.64 ms, for ever: it may be computing.
const NOT_READY_TIMER: u8 = 12;
const FOR_EVER: u8 = 7;

pub unsafe extern "C" fn create(
    hca: Handle,
    plan: &mut QueuePairPlan,
    handle: &mut Handle,
) -> Errno {
    type Mask = ibv_qp_attr_mask;
    // SAFETY: the handle is an equipped HCA's.
    attempt(|| unsafe {
        let hca = &*hca.cast::<Hca>();
        let mut wanted = ibv_qp_init_attr {
            qp_context: (hca.port as usize) as *mut _,
            send_cq: hca.completions,
            recv_cq: hca.completions,
            srq: hca.receives,
            cap: ibv_qp_cap {
                max_send_wr: plan.depth,
                max_send_sge: 1,
                max_inline_data: plan.longest_inline,
                ..Default::default()
            },
            qp_type: ibv_qp_type::IBV_QPT_RC,
            sq_sig_all: 0,
        };
        let pair = made(ibv_create_qp(hca.domain, &mut wanted))?;
        let mut attributes = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_INIT,
            pkey_index: plan.partition_index,
            port_num: hca.port,
            qp_access_flags: plan.access,
            ..Default::default()
        };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        modify(pair, &mut attributes, mask).inspect_err(|_| destroy(pair.cast()))?;
        (plan.longest_inline, plan.number) = (wanted.cap.max_inline_data, (*pair).qp_num);
        *handle = pair.cast();
        Ok(())
    })
}

unsafe fn modify(
    pair: *mut ibv_qp,
    to: &mut ibv_qp_attr,
    mask: ibv_qp_attr_mask,
) -> Result<(), Errno> {
    // SAFETY: the pair is live.
    done(unsafe { ibv_modify_qp(pair, to, (mask | ibv_qp_attr_mask::IBV_QP_STATE).0 as i32) })
}

pub unsafe extern "C" fn connect(pair: Handle, path: &Path) -> Errno {
    type Mask = ibv_qp_attr_mask;
    let pair = pair.cast::<ibv_qp>();
    // SAFETY: the handle is a pair's, whose context is its port.
    attempt(|| unsafe {
        let mut attributes = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_RTR,
            path_mtu: path.mtu.into(),
            dest_qp_num: path.pair,
            rq_psn: path.first_received,
            sq_psn: path.first_sent,
            max_dest_rd_atomic: path.reads,
            max_rd_atomic: path.reads,
            min_rnr_timer: NOT_READY_TIMER,
            timeout: TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: FOR_EVER,
            ah_attr: ibv_ah_attr {
                grh: ibv_global_route {
                    dgid: ibv_gid { raw: path.gid },
                    flow_label: 0,
                    sgid_index: path.gid_index,
                    hop_limit: 64,
                    traffic_class: path.traffic_class,
                },
                dlid: path.lid,
                sl: path.service_level,
                is_global: path.is_global.into(),
                port_num: (*pair).qp_context as u8,
                ..Default::default()
            },
            ..Default::default()
        };
        let route = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let inbound = Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC;
        modify(pair, &mut attributes, route | inbound | Mask::IBV_QP_MIN_RNR_TIMER)?;
        attributes.qp_state = ibv_qp_state::IBV_QPS_RTS;
        let retries = Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY | Mask::IBV_QP_TIMEOUT;
        modify(pair, &mut attributes, retries | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC)
    })
}

pub unsafe extern "C" fn post(pair: Handle, work: &WorkRequest) -> Errno {
    use ibv_wr_opcode::*;
    let flag = |is_set: bool, flag: ibv_send_flags| if is_set { flag.0 } else { 0 };
    let mut part = element(work.local);
    let mut request = ibv_send_wr {
        wr_id: work.id,
        sg_list: &mut part,
        // Some HCAs take a length of zero for 2 GiB.
        num_sge: (work.local.length > 0).into(),
        opcode: match work.opcode {
            Opcode::Send => IBV_WR_SEND,
            Opcode::Read => IBV_WR_RDMA_READ,
            Opcode::Write => IBV_WR_RDMA_WRITE,
            Opcode::Add => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Opcode::CompareSwap => IBV_WR_ATOMIC_CMP_AND_SWP,
        },
        send_flags: flag(work.is_signalled, ibv_send_flags::IBV_SEND_SIGNALED)
            | flag(work.is_inline, ibv_send_flags::IBV_SEND_INLINE),
        ..Default::default()
    };
    // SAFETY: the union is all integers, and the handle is a pair's.
    unsafe {
        if matches!(work.opcode, Opcode::Add | Opcode::CompareSwap) {
            let atomic = &mut request.wr.atomic;
            (atomic.remote_addr, atomic.rkey) = (work.remote_address, work.remote_key);
            [atomic.compare_add, atomic.swap] = work.operands;
        } else {
            let rdma = &mut request.wr.rdma;
            (rdma.remote_addr, rdma.rkey) = (work.remote_address, work.remote_key);
        }
        let pair = pair.cast::<ibv_qp>();
        (*(*pair).context).ops.post_send.expect("it has a pair")(
            pair,
            &mut request,
            &mut null_mut(),
        )
    }
}

pub unsafe extern "C" fn halt(pair: Handle) {
    let mut halted = ibv_qp_attr { qp_state: ibv_qp_state::IBV_QPS_ERR, ..Default::default() };
    // SAFETY: the handle is a pair's. It fails only where the device is gone.
    unsafe {
        if modify(pair.cast(), &mut halted, ibv_qp_attr_mask(0)).is_ok() {
            await_last_receive(pair.cast());
        }
    }
}

/// Waits until a halted pair has given back the shared receive that it was filling. Some devices never
/// say so.
unsafe fn await_last_receive(pair: *mut ibv_qp) {
    const PATIENCE_MS: i32 = 5;
    const MOST_EVENTS: usize = 4096;
    // SAFETY: the pair is live, nothing else reads its context's events, and zeros are an event.
    unsafe {
        let context = (*pair).context;
        let mut file = libc::pollfd { fd: (*context).async_fd, events: libc::POLLIN, revents: 0 };
        let mut event: ibv_async_event = std::mem::zeroed();
        for _ in 0..MOST_EVENTS {
            if libc::poll(&mut file, 1, PATIENCE_MS) != 1
                || ibv_get_async_event(context, &mut event) != 0
            {
                return;
            }
            ibv_ack_async_event(&mut event);
            if event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED && event.element.qp == pair {
                return;
            }
        }
    }
}

pub unsafe extern "C" fn expected_packet(pair: Handle) -> u32 {
    let (mut attributes, mask) = (ibv_qp_attr::default(), ibv_qp_attr_mask::IBV_QP_RQ_PSN);
    // SAFETY: the handle is a pair's, and zeros are a pair's first attributes.
    let errno = unsafe {
        ibv_query_qp(pair.cast(), &mut attributes, mask.0 as i32, &mut std::mem::zeroed())
    };
    if errno == 0 { attributes.rq_psn } else { 0 }
}

pub unsafe extern "C" fn destroy(pair: Handle) {
    // SAFETY: `create` made the handle, and the library destroys it only once.
    unsafe { ibv_destroy_qp(pair.cast()) };
}
