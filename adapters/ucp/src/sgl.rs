//! A put of a scatter-gather list: one put for each element, and a flush that stands for them all.

use crate::abi::*;
use crate::boundary::{Failure, Result, non_null, read_array};
use crate::datatype::Buffer;
use crate::flush::start_in_steps;
use crate::param::DATATYPE_CLASS;
use crate::rkey::Rkey;
use crate::rma::Target;
use crate::state::{Endpoint, Flush};
use std::ffi::c_void;

/// Returns the caller's list of targets.
///
/// # Safety
/// The parameters have each field that their mask names.
unsafe fn remote_list<'a>(param: *const SglParam, count: usize) -> Result<&'a RemoteSgl> {
    let needed = SglParam::REMOTE_DATATYPE | SglParam::REMOTE | SglParam::REMOTE_COUNT;
    // SAFETY: the mask comes first in every version, and the other fields are read only if it names them.
    let param = unsafe { ((*param).common.op_attr_mask & needed == needed).then(|| &*param) };
    let param = param
        .filter(|it| {
            it.remote_datatype & DATATYPE_CLASS == DATATYPE_SGL && it.remote_count == count
        })
        .ok_or_else(|| Failure::invalid("a list needs a remote list with as many elements"))?;
    // SAFETY: by its datatype, `remote` is null or such a list.
    non_null(unsafe { param.remote.as_ref() }, "remote")
}

/// # Safety
/// The arguments are those of a `ucp_put_nbx` whose datatype is a list, and `whole` is `param`'s address.
pub unsafe fn put(
    ep: &Endpoint,
    local: *const LocalSgl,
    count: usize,
    param: &RequestParam,
    whole: *const SglParam,
) -> Result<StatusPtr> {
    // SAFETY: by their datatypes, both are null or lists.
    let (local, remote) =
        unsafe { (non_null(local.as_ref(), "buffer")?, remote_list(whole, count)?) };
    let needed_here = LocalSgl::BUFFERS | LocalSgl::LENGTHS;
    let needed_there = RemoteSgl::REMOTE_ADDRS | RemoteSgl::LENGTHS | RemoteSgl::RKEYS;
    if has(local.field_mask, LocalSgl::COUNTS | LocalSgl::STRIDES) {
        return Err(Failure::unsupported("a list with strides"));
    } else if !local.field_mask & needed_here != 0 || !remote.field_mask & needed_there != 0 {
        return Err(Failure::invalid("a list lacks its addresses, lengths or rkeys"));
    }
    // SAFETY: each array that a mask names has `count` entries, and an rkey is null or unpacked.
    let (starts, lengths, addresses, remote_lengths, rkeys) = unsafe {
        (
            read_array::<*const c_void>(local.buffers, count, "buffers")?,
            read_array(local.lengths, count, "lengths")?,
            read_array(remote.remote_addrs, count, "remote_addrs")?,
            read_array(remote.lengths, count, "lengths")?,
            read_array(remote.rkeys.cast::<Option<&Rkey>>(), count, "rkeys")?,
        )
    };
    if lengths != remote_lengths {
        return Err(Failure::invalid("the two lists differ in their lengths"));
    }
    param.check_may_be_pending()?;
    param.check_memory_type()?;
    let of_bytes = RequestParam {
        op_attr_mask: param.op_attr_mask & RequestParam::MEMORY_TYPE,
        memory_type: param.memory_type,
        ..RequestParam::NONE
    };
    let element = |at: usize| {
        // SAFETY: UCP has the caller leave each buffer unchanged until the put completes.
        let buffer = unsafe { Buffer::new(starts[at], lengths[at], &of_bytes) };
        let bytes = non_null(buffer.contiguous(), "buffers")?;
        Ok((Target::new(Some(ep), addresses[at], rkeys[at])?, bytes))
    };
    let elements = (0..count).filter(|&at| lengths[at] > 0).map(element);
    let elements = elements.collect::<Result<Vec<_>>>()?;

    let _inside = ep.worker().enter();
    ep.check()?;
    let mut flush = Flush::new(Some(ep));
    // Earlier elements may still be read, so a refusal is reported only as the flush ends.
    if let Err(error) = elements.into_iter().try_for_each(|(at, bytes)| at.put_implicitly(bytes)) {
        flush.fail_with(error.kind().into());
        Failure::from(error).report("ucp_put_nbx");
    }
    start_in_steps(ep.worker(), flush, param)
}
