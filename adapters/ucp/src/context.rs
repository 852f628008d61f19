//! The library's version, and contexts.

use crate::abi::*;
use crate::boundary::{Failure, IS_QUIET, attempt, given, guard, name_of, print, text};
use crate::config::Config;
use crate::thresholds::Thresholds;
use crate::translate;
use libc::FILE;
use std::ffi::{c_char, c_uint};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tagwire::raw::MemoryDomain;

/// The caller's handle counts as one holder, and so does each worker.
pub struct Context {
    pub tagwire: tagwire::Context,
    /// Memory is mapped for a context, and reached through any of its workers.
    pub commons: MemoryDomain,
    pub features: u64,
    pub requests: RequestPlan,
    pub thresholds: Thresholds,
    /// The number that the caller's version of UCX has for memory of an unknown type.
    pub unknown_memory: c_uint,
    name: Name,
}

/// The caller's part of each request.
#[derive(Clone, Copy)]
pub struct RequestPlan {
    pub size: usize,
    pub init: RequestHook,
    pub cleanup: RequestHook,
}

impl Context {
    /// # Safety
    /// It is a handle that `ucp_init` gave.
    pub unsafe fn share(this: *const Self) -> Arc<Self> {
        // SAFETY: the caller promises it.
        unsafe {
            Arc::increment_strong_count(this);
            Arc::from_raw(this)
        }
    }

    /// In the form that Open MPI reads, to learn whether there is a fast network.
    pub fn describe(&self) -> String {
        let usable = self.tagwire.transports().into_iter().filter(|it| it.unusable.is_none());
        let lines = usable.enumerate().map(|(at, transport)| {
            let name = ucx_name(transport.name).to_string_lossy();
            let device = transport.port.as_deref().unwrap_or("memory");
            format!("#      resource {at:<2} :  md {at:<2} dev {at:<2} flags -- {name}/{device}\n")
        });
        let version = env!("CARGO_PKG_VERSION");
        format!("#\n# UCP context on Tagwire {version}\n#\n{}#\n", lines.collect::<String>())
    }
}

/// What UCX calls the transport that is most like one of Tagwire's.
pub fn ucx_name(transport: &str) -> &'static std::ffi::CStr {
    match transport {
        "shm" => c"posix",
        "cma" => c"cma",
        "knem" => c"knem",
        "verbs" => c"rc_verbs",
        "tcp" => c"tcp",
        "cuda" => c"cuda_copy",
        _ => c"self",
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_get_version(
    major: Option<&mut c_uint>,
    minor: Option<&mut c_uint>,
    release: Option<&mut c_uint>,
) {
    for (place, number) in [major, minor, release].into_iter().zip(VERSION) {
        place.into_iter().for_each(|place| *place = number);
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_get_version_string() -> *const c_char {
    c"1.22.0".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_lib_query(attr: Option<&mut LibAttr>) -> Code {
    attempt("ucp_lib_query", || {
        let attr = given(attr, "attr")?;
        if has(attr.field_mask, LibAttr::MAX_THREAD_LEVEL) {
            attr.max_thread_level = THREAD_MODE_MULTI;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_init_version(
    major: c_uint,
    minor: c_uint,
    params: Option<&Params>,
    config: Option<&Config>,
    context_p: Option<&mut *const Context>,
) -> Code {
    attempt("ucp_init", || {
        let (params, context_p) = (given(params, "params")?, given(context_p, "context_p")?);
        let named = |field| has(params.field_mask, field);
        if major != VERSION[0] {
            return Err(Failure::unsupported(&format!("version {major} of UCP")));
        } else if !named(Params::FEATURES) {
            return Err(Failure::invalid("`params` names no features"));
        }
        let config = config.cloned().map_or_else(|| Config::read(None, ""), Ok)?;
        IS_QUIET.store(config.get("LOG_LEVEL").eq_ignore_ascii_case("fatal"), Relaxed);
        let (tagwire, thresholds) = (translate::context(&config)?, Thresholds::new(&config)?);
        let requests = RequestPlan {
            size: if named(Params::REQUEST_SIZE) { params.request_size } else { 0 },
            init: if named(Params::REQUEST_INIT) { params.request_init } else { None },
            cleanup: if named(Params::REQUEST_CLEANUP) { params.request_cleanup } else { None },
        };
        if requests.size > i32::MAX as usize {
            return Err(Failure::invalid("`request_size` is 2 GiB or more"));
        }
        // SAFETY: UCP's contract.
        let name = named(Params::NAME).then(|| unsafe { text(params.name) }).flatten();
        let (name, commons) =
            (name_of(name.as_deref().unwrap_or("tagwire")), MemoryDomain::new(&tagwire)?);
        let context = Context {
            tagwire,
            commons,
            features: params.features,
            requests,
            thresholds,
            unknown_memory: unknown_memory(minor),
            name,
        };
        *context_p = Arc::into_raw(Arc::new(context));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_cleanup(context: *const Context) {
    // SAFETY: UCP's contract.
    guard("ucp_cleanup", || unsafe {
        given(context.as_ref(), "context")?;
        Arc::decrement_strong_count(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_context_query(context: Option<&Context>, attr: Option<&mut ContextAttr>) -> Code {
    attempt("ucp_context_query", || {
        let (context, attr) = (given(context, "context")?, given(attr, "attr")?);
        if has(attr.field_mask, ContextAttr::REQUEST_SIZE) {
            attr.request_size = size_of::<crate::request::Request>();
        }
        if has(attr.field_mask, ContextAttr::THREAD_MODE) {
            attr.thread_mode = THREAD_MODE_MULTI;
        }
        if has(attr.field_mask, ContextAttr::MEMORY_TYPES) {
            let cuda = 1 << MEMORY_CUDA | 1 << MEMORY_CUDA_MANAGED;
            attr.memory_types =
                1 << MEMORY_HOST | if context.commons.has_cuda() { cuda } else { 0 };
        }
        if has(attr.field_mask, ContextAttr::NAME) {
            attr.name = context.name;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_context_print_info(context: Option<&Context>, stream: *mut FILE) {
    // SAFETY: UCP's contract.
    guard("ucp_context_print_info", || unsafe {
        print(stream, &given(context, "context")?.describe())
    })
}
