//! Has the dynamic loader put Tagwire's libucp in UCX's place, in every process of the job.

use std::env::split_paths;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::component::Components;
use crate::job::Job;

/// With a list's name after it, this variable holds Tagwire's items of that list. The preloaded
/// library puts them back where a script replaces the list.
pub const KEEP_PREFIX: &str = "TAGWIRE_KEEP_";

/// AddressSanitizer wants to be loaded first, lest another library take `malloc`. These take none.
const ASAN_OPTION: &str = "verify_asan_link_order=0";

/// Returns the lists that the ranks on every host need.
pub fn prepare(job: &mut Job, components: &Components) -> Vec<&'static str> {
    // They are preloaded, since a program's own search path comes before LD_LIBRARY_PATH. That
    // variable serves a job that has lost LD_PRELOAD.
    let (folder, recorder) = (components.preload_folder(), components.recorder());
    let libraries =
        [job.has_report.then_some(recorder).as_slice(), &components.preloads()].concat();
    // The loader splits LD_PRELOAD at spaces too, so such a folder can only be searched.
    let is_searched = folder.as_os_str().as_bytes().contains(&b' ');
    let names = libraries.iter().map(|path| match path.file_name() {
        Some(name) if is_searched => name,
        _ => path.as_os_str(),
    });
    let mut kept = Vec::new();
    for (list, items, is_kept) in [
        ("LD_PRELOAD", names.collect::<Vec<_>>().join(OsStr::new(":")), true),
        ("ASAN_OPTIONS", ASAN_OPTION.into(), true),
        ("LD_LIBRARY_PATH", folder.into(), is_searched),
    ] {
        let keeper = format!("{KEEP_PREFIX}{list}");
        let [own, earlier] = [list, &keeper].map(|name| job.inherited(name).unwrap_or_default());
        job.set(list, first_in_list(&items, &without(&own, &earlier)));
        if is_kept {
            job.set(keeper, items);
            kept.push(list);
        }
    }
    kept
}

/// Gives a colon-separated list, less the items of another.
fn without(list: &OsStr, items: &OsStr) -> OsString {
    let is_item = |entry: &_| !items.is_empty() && split_paths(items).any(|item| item == *entry);
    let rest = split_paths(list).filter(|entry| !is_item(entry));
    rest.map(OsString::from).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// Moves or adds the items of `first` to the front of a colon-separated list.
pub fn first_in_list(first: &OsStr, list: &OsStr) -> OsString {
    match without(list, first) {
        rest if rest.is_empty() => first.into(),
        rest => [first, &rest].join(OsStr::new(":")),
    }
}
