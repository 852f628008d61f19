//! Checks `abi` against UCX's headers: the system's, and those in the folders of `UCX_INCLUDES`.

use crate::abi::*;
use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

#[derive(Default)]
struct Claims(String);

impl Claims {
    fn holds(&mut self, condition: String) {
        writeln!(self.0, "_Static_assert({condition}, \"{condition}\");").unwrap();
    }

    fn equal(&mut self, expression: &str, value: impl Into<i128>) {
        self.holds(format!("(long long)({expression}) == {}", value.into()));
    }
}

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

/// The struct is no longer than C's, and these are its fields, and these the bits of its mask.
macro_rules! layout {
    ($claims:ident: $rust:ident = $c:literal: $($field:ident)* $(; $prefix:literal: $($bit:ident)*)?) => {
        $claims.holds(format!("sizeof({}) >= {}", $c, size_of::<$rust>()));
        layout!($claims: some of $rust = $c: $($field)* $(; $prefix: $($bit)*)?);
    };
    ($claims:ident: some of $rust:ident = $c:literal: $($field:ident)* $(; $prefix:literal: $($bit:ident)*)?) => {
        $(
            let (field, size) = (stringify!($field), size_of_field(|it: &$rust| &it.$field));
            let offset = std::mem::offset_of!($rust, $field);
            $claims.equal(&format!("offsetof({}, {field})", $c), offset as u64);
            $claims.equal(&format!("sizeof((({} *)0)->{field})", $c), size as u64);
        )*
        $($($claims.equal(concat!($prefix, stringify!($bit)), $rust::$bit);)*)?
    };
}

/// Each constant is C's of that name after `UCP_`, or else of the name given.
macro_rules! numbers {
    ($claims:ident: $($name:ident $(= $c:literal)?),* $(,)?) => {
        $($claims.equal([$($c,)? concat!("UCP_", stringify!($name))][0], $name);)*
    };
}

#[rustfmt::skip]
fn claims() -> Claims {
    let mut all = Claims::default();
    layout!(all: SockAddr = "ucs_sock_addr_t": addr addrlen);
    layout!(all: ErrorHook = "ucp_err_handler_t": cb arg);
    layout!(all: AcceptHook = "ucp_listener_accept_handler_t": cb arg);
    layout!(all: ConnHook = "ucp_listener_conn_handler_t": cb arg);
    layout!(all: Params = "ucp_params_t": field_mask features request_size request_init
        request_cleanup name;
        "UCP_PARAM_FIELD_": FEATURES REQUEST_SIZE REQUEST_INIT REQUEST_CLEANUP NAME);
    layout!(all: LibAttr = "ucp_lib_attr_t": field_mask max_thread_level;
        "UCP_LIB_ATTR_FIELD_": MAX_THREAD_LEVEL);
    layout!(all: ContextAttr = "ucp_context_attr_t": field_mask request_size thread_mode
        memory_types name; "UCP_ATTR_FIELD_": REQUEST_SIZE THREAD_MODE MEMORY_TYPES NAME);
    layout!(all: WorkerParams = "ucp_worker_params_t": field_mask thread_mode user_data event_fd
        name am_alignment client_id;
        "UCP_WORKER_PARAM_FIELD_": THREAD_MODE USER_DATA EVENT_FD NAME AM_ALIGNMENT CLIENT_ID);
    layout!(all: WorkerAttr = "ucp_worker_attr_t": field_mask thread_mode address address_length
        max_am_header name max_debug_string;
        "UCP_WORKER_ATTR_FIELD_": THREAD_MODE ADDRESS MAX_AM_HEADER NAME MAX_INFO_STRING);
    layout!(all: WorkerAddressAttr = "ucp_worker_address_attr_t": field_mask worker_uid;
        "UCP_WORKER_ADDRESS_ATTR_FIELD_": UID);
    layout!(all: EpParams = "ucp_ep_params_t": field_mask address err_mode err_handler user_data
        flags sockaddr conn_request name;
        "UCP_EP_PARAM_FIELD_": REMOTE_ADDRESS ERR_HANDLING_MODE ERR_HANDLER USER_DATA SOCK_ADDR
        FLAGS CONN_REQUEST NAME);
    layout!(all: some of EpAttr = "ucp_ep_attr_t": field_mask name local_sockaddr remote_sockaddr;
        "UCP_EP_ATTR_FIELD_": NAME LOCAL_SOCKADDR REMOTE_SOCKADDR);
    layout!(all: ListenerParams = "ucp_listener_params_t": field_mask sockaddr accept_handler
        conn_handler; "UCP_LISTENER_PARAM_FIELD_": SOCK_ADDR ACCEPT_HANDLER CONN_HANDLER);
    layout!(all: ListenerAttr = "ucp_listener_attr_t": field_mask sockaddr;
        "UCP_LISTENER_ATTR_FIELD_": SOCKADDR);
    layout!(all: ConnRequestAttr = "ucp_conn_request_attr_t": field_mask client_address client_id;
        "UCP_CONN_REQUEST_ATTR_FIELD_": CLIENT_ADDR CLIENT_ID);
    layout!(all: TagRecvInfo = "ucp_tag_recv_info_t": sender_tag length);
    layout!(all: RequestParam = "ucp_request_param_t": op_attr_mask flags request cb datatype
        user_data reply_buffer memory_type recv_info;
        "UCP_OP_ATTR_FIELD_": REQUEST CALLBACK USER_DATA DATATYPE FLAGS REPLY_BUFFER MEMORY_TYPE
        RECV_INFO);
    layout!(all: RequestAttr = "ucp_request_attr_t": field_mask debug_string debug_string_size
        status; "UCP_REQUEST_ATTR_FIELD_": INFO_STRING STATUS MEM_TYPE);
    layout!(all: GenericDtOps = "ucp_generic_dt_ops_t": start_pack start_unpack packed_size pack
        unpack finish);
    layout!(all: StreamPollEp = "ucp_stream_poll_ep_t": ep user_data flags reserved);
    all.equal("sizeof(ucp_stream_poll_ep_t)", size_of::<StreamPollEp>() as u64);
    all.equal("sizeof(ucp_dt_iov_t)", size_of::<tagwire::raw::Piece>() as u64);
    all.equal("offsetof(ucp_dt_iov_t, buffer)", std::mem::offset_of!(tagwire::raw::Piece, start) as u64);
    layout!(all: AmHandlerParam = "ucp_am_handler_param_t": field_mask id cb arg;
        "UCP_AM_HANDLER_PARAM_FIELD_": ID CB ARG);
    layout!(all: AmRecvParam = "ucp_am_recv_param_t": recv_attr reply_ep);
    layout!(all: MemMapParams = "ucp_mem_map_params_t": field_mask address length flags prot
        memory_type; "UCP_MEM_MAP_PARAM_FIELD_": ADDRESS LENGTH FLAGS PROT MEMORY_TYPE);
    layout!(all: MemAttr = "ucp_mem_attr_t": field_mask address length mem_type;
        "UCP_MEM_ATTR_FIELD_": ADDRESS LENGTH MEM_TYPE);
    layout!(all: MemAdviseParams = "ucp_mem_advise_params_t": field_mask address length advice;
        "UCP_MEM_ADVISE_PARAM_FIELD_": ADDRESS LENGTH ADVICE);
    layout!(all: EpPerfParam = "ucp_ep_evaluate_perf_param_t": field_mask message_size;
        "UCP_EP_PERF_PARAM_FIELD_": MESSAGE_SIZE);
    layout!(all: EpPerfAttr = "ucp_ep_evaluate_perf_attr_t": field_mask estimated_time;
        "UCP_EP_PERF_ATTR_FIELD_": ESTIMATED_TIME);
    for minor in 13..=VERSION[1] {
        let unknown = unknown_memory(minor);
        all.holds(format!("UCP_API_MINOR != {minor} || UCS_MEMORY_TYPE_UNKNOWN == {unknown}"));
    }
    numbers!(all:
        MEMORY_ROCM = "UCS_MEMORY_TYPE_ROCM", MADV_WILLNEED,
        EP_NO_LOOPBACK = "UCP_EP_PARAMS_FLAGS_NO_LOOPBACK", OP_FAST_CMPL = "UCP_OP_ATTR_FLAG_FAST_CMPL",
        THREAD_MODE_SINGLE = "UCS_THREAD_MODE_SINGLE", THREAD_MODE_MULTI = "UCS_THREAD_MODE_MULTI",
        MEMORY_HOST = "UCS_MEMORY_TYPE_HOST", MEMORY_CUDA = "UCS_MEMORY_TYPE_CUDA",
        MEMORY_CUDA_MANAGED = "UCS_MEMORY_TYPE_CUDA_MANAGED", FEATURE_WAKEUP,
        EP_SEND_CLIENT_ID = "UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID", EP_CLOSE_FLAG_FORCE,
        EP_CLOSE_MODE_FORCE, OP_NO_IMM_CMPL = "UCP_OP_ATTR_FLAG_NO_IMM_CMPL",
        OP_FORCE_IMM_CMPL = "UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL", DATATYPE_CONTIG, DATATYPE_IOV,
        DATATYPE_GENERIC, DATATYPE_SHIFT, STREAM_RECV_WAITALL = "UCP_STREAM_RECV_FLAG_WAITALL",
        AM_SEND_REPLY, AM_SEND_EAGER = "UCP_AM_SEND_FLAG_EAGER",
        AM_SEND_RNDV = "UCP_AM_SEND_FLAG_RNDV", AM_RECV_REPLY_EP = "UCP_AM_RECV_ATTR_FIELD_REPLY_EP",
        AM_RECV_DATA = "UCP_AM_RECV_ATTR_FLAG_DATA", AM_RECV_RNDV = "UCP_AM_RECV_ATTR_FLAG_RNDV",
        CB_PARAM_DATA = "UCP_CB_PARAM_FLAG_DATA", MEM_MAP_ALLOCATE, MEM_MAP_FIXED,
        PROT_REMOTE_READ = "UCP_MEM_MAP_PROT_REMOTE_READ",
        PROT_REMOTE_WRITE = "UCP_MEM_MAP_PROT_REMOTE_WRITE",
    );
    let atomics = [ATOMIC_ADD, ATOMIC_SWAP, ATOMIC_CSWAP, ATOMIC_AND, ATOMIC_OR, ATOMIC_XOR];
    for (name, value) in "ADD SWAP CSWAP AND OR XOR".split(' ').zip(atomics) {
        all.equal(&format!("UCP_ATOMIC_OP_{name}"), value);
    }
    macro_rules! codes {
        ($($name:ident)*) => { $(all.equal(concat!("UCS_", stringify!($name)), Code::$name.0);)* };
    }
    codes!(OK INPROGRESS ERR_NO_RESOURCE ERR_IO_ERROR ERR_NO_MEMORY ERR_INVALID_PARAM
        ERR_UNREACHABLE ERR_INVALID_ADDR ERR_MESSAGE_TRUNCATED ERR_BUSY ERR_CANCELED ERR_TIMED_OUT
        ERR_NO_DEVICE ERR_UNSUPPORTED ERR_REJECTED ERR_NOT_CONNECTED ERR_CONNECTION_RESET);
    all.equal("sizeof(ucs_status_t)", size_of::<Code>() as u64);

    all.0 += "#if UCP_API_MINOR >= 22\n";
    layout!(all: EpAttr = "ucp_ep_attr_t": transports user_data;
        "UCP_EP_ATTR_FIELD_": TRANSPORTS USER_DATA);
    layout!(all: Transports = "ucp_transports_t": entries num_entries entry_size);
    layout!(all: DatatypeAttr = "ucp_datatype_attr_t": field_mask packed_size buffer count;
        "UCP_DATATYPE_ATTR_FIELD_": PACKED_SIZE BUFFER COUNT);
    layout!(all: MemhPackParams = "ucp_memh_pack_params_t": field_mask flags;
        "UCP_MEMH_PACK_PARAM_FIELD_": FLAGS);
    layout!(all: SglParam = "ucp_request_param_t": memh remote_datatype remote remote_count;
        "UCP_OP_ATTR_FIELD_": REMOTE_DATATYPE REMOTE REMOTE_COUNT);
    layout!(all: LocalSgl = "ucp_dt_local_sgl_t": field_mask buffers lengths;
        "UCP_DT_LOCAL_SGL_FIELD_": BUFFERS LENGTHS COUNTS STRIDES);
    layout!(all: RemoteSgl = "ucp_dt_remote_sgl_t": field_mask remote_addrs lengths rkeys;
        "UCP_DT_REMOTE_SGL_FIELD_": REMOTE_ADDRS LENGTHS RKEYS);
    all.equal("UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER", MemMapParams::EXPORTED_MEMH_BUFFER);
    numbers!(all: MEMH_PACK_EXPORT = "UCP_MEMH_PACK_FLAG_EXPORT", DATATYPE_SGL,
        MEMORY_ZE_DEVICE = "UCS_MEMORY_TYPE_ZE_DEVICE");
    all.0 += "#endif\n";
    all
}

#[test]
fn types_and_numbers_are_those_of_the_installed_headers() {
    let (claims, more) = (claims().0, std::env::var_os("UCX_INCLUDES").unwrap_or_default());
    let more = std::env::split_paths(&more).filter(|folder| !folder.as_os_str().is_empty());
    for folder in more.chain(["/usr/include".into()]) {
        let mut command = Command::new("cc");
        command.args(["-fsyntax-only", "-include", "ucp/api/ucp.h", "-x", "c", "-", "-I"]);
        let mut compiler = command.arg(&folder).stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(claims.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "against {}", folder.display());
    }
}
