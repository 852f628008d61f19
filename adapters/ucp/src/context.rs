//! The library's version, and contexts.

use crate::abi::*;
use crate::boundary::{
    Failure, IS_QUIET, guard, guard_status, non_null, print, read_string, to_name,
};
use crate::config::Config;
use crate::state::{Request, RequestConfig};
use crate::thresholds::Thresholds;
use crate::translate;
use libc::FILE;
use std::ffi::{CStr, c_char, c_uint};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tagwire::raw::{MemoryDomain, UcxTransport};

/// The caller's handle counts as one holder, and so does each worker.
pub struct Context {
    pub tagwire: tagwire::Context,
    /// Memory is mapped for a context, and reached through any of its workers.
    pub domain: MemoryDomain,
    pub features: u64,
    pub requests: RequestConfig,
    pub thresholds: Thresholds,
    /// This is the number that the caller's version of UCX has for memory of an unknown type.
    pub unknown_memory: c_uint,
    name: Name,
}

impl Context {
    /// Makes another holder of the context.
    ///
    /// # Safety
    /// The handle came from `ucp_init`, and has not been cleaned up.
    pub unsafe fn share(this: *const Self) -> Arc<Self> {
        // SAFETY: `ucp_init` made the handle with `Arc::into_raw`, and the new `Arc` owns the count
        // that is added here.
        unsafe {
            Arc::increment_strong_count(this);
            Arc::from_raw(this)
        }
    }

    /// Lists the transports in the form that Open MPI reads to learn whether there is a fast network.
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

/// Returns UCX's name for the transport that is most like one of Tagwire's.
pub fn ucx_name(transport: &str) -> &'static CStr {
    let is_like = |it: &&UcxTransport| it.counterpart == transport || it.is_named(transport);
    UcxTransport::ALL.iter().find(is_like).map_or(c"unknown", |it| it.name)
}

#[unsafe(no_mangle)]
extern "C" fn ucp_get_version(
    major: Option<&mut c_uint>,
    minor: Option<&mut c_uint>,
    release: Option<&mut c_uint>,
) {
    for (out, number) in [major, minor, release].into_iter().zip(VERSION) {
        if let Some(out) = out {
            *out = number;
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_get_version_string() -> *const c_char {
    c"1.22.0".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_lib_query(attr: Option<&mut LibAttr>) -> Code {
    guard_status("ucp_lib_query", || {
        let attr = non_null(attr, "attr")?;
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
    guard_status("ucp_init", || {
        let (params, context_p) = (non_null(params, "params")?, non_null(context_p, "context_p")?);
        let named = |field| has(params.field_mask, field);
        if major != VERSION[0] {
            return Err(Failure::unsupported(&format!("version {major} of UCP")));
        } else if !named(Params::FEATURES) {
            return Err(Failure::invalid("`params` names no features"));
        }
        let config = match config {
            Some(config) => config.clone(),
            None => Config::read(None, "")?,
        };
        IS_QUIET.store(config.get("LOG_LEVEL").eq_ignore_ascii_case("fatal"), Relaxed);
        let tagwire = translate::context(&config)?;
        let thresholds = Thresholds::new(&config)?;
        let requests = RequestConfig {
            size: if named(Params::REQUEST_SIZE) { params.request_size } else { 0 },
            init: if named(Params::REQUEST_INIT) { params.request_init } else { None },
            cleanup: if named(Params::REQUEST_CLEANUP) { params.request_cleanup } else { None },
        };
        if requests.size > i32::MAX as usize {
            return Err(Failure::invalid("`request_size` is 2 GiB or more"));
        }
        // SAFETY: the mask names the field, so it is a C string or null.
        let name = named(Params::NAME).then(|| unsafe { read_string(params.name) }).flatten();
        let context = Context {
            domain: MemoryDomain::new(&tagwire)?,
            tagwire,
            features: params.features,
            requests,
            thresholds,
            unknown_memory: unknown_memory(minor),
            name: to_name(name.as_deref().unwrap_or("tagwire")),
        };
        *context_p = Arc::into_raw(Arc::new(context));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_cleanup(context: *const Context) {
    guard("ucp_cleanup", || {
        non_null(NonNull::new(context.cast_mut()), "context")?;
        // SAFETY: `ucp_init` made the handle with `Arc::into_raw`, and the caller gives it up.
        unsafe { Arc::decrement_strong_count(context) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_context_query(context: Option<&Context>, attr: Option<&mut ContextAttr>) -> Code {
    guard_status("ucp_context_query", || {
        let (context, attr) = (non_null(context, "context")?, non_null(attr, "attr")?);
        if has(attr.field_mask, ContextAttr::REQUEST_SIZE) {
            attr.request_size = size_of::<Request>();
        }
        if has(attr.field_mask, ContextAttr::THREAD_MODE) {
            attr.thread_mode = THREAD_MODE_MULTI;
        }
        if has(attr.field_mask, ContextAttr::MEMORY_TYPES) {
            let cuda = 1 << MEMORY_CUDA | 1 << MEMORY_CUDA_MANAGED;
            attr.memory_types = 1 << MEMORY_HOST | if context.domain.has_cuda() { cuda } else { 0 };
        }
        if has(attr.field_mask, ContextAttr::NAME) {
            attr.name = context.name;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_context_print_info(context: Option<&Context>, stream: *mut FILE) {
    guard("ucp_context_print_info", || {
        let text = non_null(context, "context")?.describe();
        // SAFETY: UCP prints to a stream that the caller has open.
        unsafe { print(stream, &text) }
    })
}
