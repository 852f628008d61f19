//! The settings that UCP knows: their names, defaults and forms of value.
//!
//! Few of them mean anything to Tagwire (see `translate`). The rest are checked and kept, because
//! programs set them and read them back.

/// A form says what a setting's value looks like.
#[derive(Clone, Copy)]
pub enum Form {
    Size,
    /// The value is a size, or a list like `intra:8K,inter:64K`.
    SizeByDistance,
    Number,
    /// The value is a number that may have a unit, as a time or a bandwidth has.
    Quantity,
    Switch,
    /// The value is one of these words.
    Choice(&'static str),
    Text,
}

/// Each entry is `NAME=default`, as in UCX 1.22. One without a default is an older name.
const SETTINGS: [(Form, &str); 13] = [
    (
        Form::Text,
        "TLS=all NET_DEVICES=all SHM_DEVICES=all ACC_DEVICES=all SELF_DEVICES=all PROTOS=all \
         TCP_PORT_RANGE=0 ALLOC_PRIO=md:sysv,md:posix,thp,md:*,mmap,heap RX_MPOOL_SIZES=64,1K \
         SOCKADDR_TLS_PRIORITY=rdmacm,tcp,sockcm SELECT_DISTANCE_MD=cuda_cpy PROTO_INFO=auto \
         MEMTYPE_REG_WHOLE_ALLOC_TYPES=cuda RNDV_FRAG_SIZE=host:512K,cuda:4M RNDV_FRAG_MEM_TYPE \
         RNDV_FRAG_MEM_TYPES=host,cuda RNDV_FRAG_ALLOC_COUNT=host:128,cuda:128 PROTO_INFO_DIR= \
         REG_NONBLOCK_MEM_TYPES= EXTRA_OP_ATTR_FLAGS= PROTO_OVERHEAD SOCKADDR_AUX_TLS",
    ),
    (Form::SizeByDistance, "RNDV_THRESH=auto"),
    (
        Form::Size,
        "RNDV_SEND_NBR_THRESH=256K RNDV_THRESH_FALLBACK=inf RNDV_MEMTYPE_DIRECT_SIZE=inf \
         RNDV_PIPELINE_SEND_THRESH=inf RNDV_ALIGN_THRESH=64K BCOPY_THRESH=auto ZCOPY_THRESH=auto \
         MIN_RNDV_CHUNK_SIZE=16K MIN_RMA_CHUNK_SIZE=8K RMA_ZCOPY_MAX_SEG_SIZE=auto SEG_SIZE=8K \
         RKEY_PTR_SEG_SIZE=512K TM_THRESH=1K TM_MAX_BB_SIZE=1K TM_FORCE_THRESH=8K",
    ),
    (
        Form::Number,
        "MAX_EAGER_RAILS=1 MAX_RNDV_RAILS=2 MAX_RMA_RAILS=1 MAX_EAGER_LANES MAX_RNDV_LANES \
         MAX_RMA_LANES MAX_WORKER_ADDRESS_NAME=32 MAX_WORKER_NAME NUM_EPS=auto NUM_PPN=auto \
         LISTENER_BACKLOG=auto KEEPALIVE_NUM_EPS=128 RECOVERY_RETRIES=inf RKEY_MPOOL_MAX_MD=2 \
         MAX_PRIORITY_EPS=20 MAX_HCA_PER_GPU=inf NODE_LOCAL_ID=auto MAX_COMPONENT_MDS=16 \
         RNDV_PERF_DIFF=1 MULTI_LANE_MAX_RATIO=4 MULTI_PATH_RATIO=auto",
    ),
    (
        Form::Quantity,
        "BCOPY_BW=auto KEEPALIVE_INTERVAL=20s DYNAMIC_TL_SWITCH_INTERVAL=inf \
         DYNAMIC_TL_PROGRESS_FACTOR=10",
    ),
    (
        Form::Switch,
        "WARN_INVALID_CONFIG=y ADDRESS_DEBUG_INFO=n USE_MT_MUTEX=n ADAPTIVE_PROGRESS=y \
         MEMTYPE_COPY_ENABLE=y RNDV_PIPELINE_SHM_ENABLE=y RNDV_PIPELINE_ERROR_HANDLING=n \
         RMA_PPLN_ENABLE=n FLUSH_WORKER_EPS=y UNIFIED_MODE=n CM_USE_ALL_DEVICES=y PROTO_ENABLE=y \
         PROTO_REQUEST_RESET=n RNDV_PUT_FORCE_FLUSH=n PROTO_EMULATION_ENABLE=y PREFER_OFFLOAD=y \
         REG_NONBLOCK_FALLBACK=y GVA_MLOCK=y GVA_PREFETCH=y WIREUP_VIA_AM_LANE=n \
         CONNECT_ALL_TO_ALL=n SINGLE_NET_DEVICE=n",
    ),
    (Form::Choice("y n yes no on off 1 0 try maybe"), "TM_SW_RNDV=n RCACHE_ENABLE=try"),
    (
        Form::Choice("y n yes no on off 1 0 auto try maybe"),
        "RESOLVE_REMOTE_EP_ID=off PROTO_INDIRECT_ID=auto GVA_ENABLE=off PRINT_TRANSPORT_TABLES=auto",
    ),
    (Form::Choice("auto get_zcopy put_zcopy get_ppln put_ppln am rkey_ptr"), "RNDV_SCHEME=auto"),
    (Form::Choice("cpu device guess"), "ATOMIC_MODE=guess"),
    (Form::Choice("weak strong auto ep_based"), "FENCE_MODE=auto"),
    (Form::Choice("v1 v2"), "SA_DATA_VERSION=v2 ADDRESS_VERSION=v1"),
    (
        Form::Choice("fatal error warn diag info debug trace req data async func poll"),
        "LOG_LEVEL=warn",
    ),
];

/// The settings of UCX's transports and other libraries begin with these. Any value is kept.
const OTHER_PREFIXES: &str = "ASYNC_ BUILTIN_ CM_ CMA_ CUDA_ DC_ DEBUG_ DISTANCE_ EFA_ ERROR_ \
    GAUDI_ GDB_ GDR_ GGA_ HANDLE_ERRORS IB_ KNEM_ LOG_ MEM_ MEMTRACK_ MEMTYPE_ MLX5_ MM_ MODULE NT_ \
    PLUGIN_ POSIX_ PROFILE_ RC_ RCACHE_ RDMA_ ROCM_ SCOPY_ SELF_ SM_ SRD_ STATS_ SYSV_ TCP_ TOPO_ \
    UD_ UGNI_ VFS_ WARN_ XPMEM_ ZE_";

fn entries() -> impl Iterator<Item = (Form, &'static str)> {
    SETTINGS.into_iter().flat_map(|(form, list)| list.split(' ').map(move |entry| (form, entry)))
}

/// Returns the name and the default of each setting that has one.
pub fn defaults() -> impl Iterator<Item = (&'static str, &'static str)> {
    entries().filter_map(|(_, entry)| entry.split_once('='))
}

/// Returns `None` for a name that UCX does not have. The name is in upper case, without `UCX_`.
pub fn form_of(name: &str) -> Option<Form> {
    let own = entries().find(|(_, entry)| entry.split('=').next() == Some(name));
    let is_other = || OTHER_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix));
    own.map(|(form, _)| form).or_else(|| is_other().then_some(Form::Text))
}

/// Returns `None` for `auto`.
pub fn parse_size(text: &str) -> Result<Option<usize>, String> {
    match text.trim().to_lowercase().as_str() {
        "auto" => Ok(None),
        "inf" | "-1" => Ok(Some(usize::MAX)),
        size => match parse_size::Config::new().with_binary().parse_size(size) {
            Ok(bytes) => Ok(Some(bytes as usize)),
            Err(_) => Err("this is no size; write one like 8192, 64K, inf or auto".into()),
        },
    }
}

/// A size may differ between peers on this host and the others. `None` stands for `auto`.
#[derive(Debug, PartialEq, Eq)]
pub struct SizeByDistance {
    pub intra: Option<usize>,
    pub inter: Option<usize>,
}

/// A size without `intra:` or `inter:` applies to whichever of them the list does not name.
pub fn parse_size_by_distance(text: &str) -> Result<SizeByDistance, String> {
    let (mut intra, mut inter, mut rest) = (None, None, None);
    for part in text.to_lowercase().split(',') {
        match part.trim().split_once(':') {
            Some(("intra", size)) => intra = Some(parse_size(size)?),
            Some(("inter", size)) => inter = Some(parse_size(size)?),
            _ => rest = parse_size(part)?,
        }
    }
    Ok(SizeByDistance { intra: intra.unwrap_or(rest), inter: inter.unwrap_or(rest) })
}

impl Form {
    /// An error says what to write instead.
    pub fn check(self, text: &str) -> Result<(), String> {
        let word = text.to_lowercase();
        let is_number =
            |digits: &str| word == "auto" || word == "inf" || digits.parse::<f64>().is_ok();
        match self {
            Self::Size => parse_size(text).map(drop),
            Self::SizeByDistance => parse_size_by_distance(text).map(drop),
            Self::Number if !is_number(&word) => Err("this is no number".into()),
            Self::Quantity
                if !is_number(word.trim_end_matches(|it: char| !it.is_ascii_digit())) =>
            {
                Err("this is no number with a unit".into())
            }
            Self::Switch => Self::Choice("y n yes no on off 1 0").check(text),
            Self::Choice(words) if !words.split(' ').any(|known| known == word) => {
                Err(format!("the valid values are {}", words.replace(' ', ", ")))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_has_its_settings_form() {
        for (name, value) in defaults() {
            assert_eq!(form_of(name).unwrap().check(value), Ok(()), "{name}");
        }
    }

    #[test]
    fn a_threshold_may_differ_by_distance() {
        let sizes = |intra, inter| Ok(SizeByDistance { intra, inter });
        assert_eq!(parse_size_by_distance("8kB"), sizes(Some(8192), Some(8192)));
        assert_eq!(parse_size_by_distance("inter:auto,INF"), sizes(Some(usize::MAX), None));
        assert!(parse_size_by_distance("near:1").is_err());
    }
}
