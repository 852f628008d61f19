//! The import rule of docs/architecture.md.

use std::fs;
use std::path::Path;

/// Each folder may import those before it.
const LAYERS: [&str; 10] = [
    "base",
    "wire",
    "sys",
    "memory",
    "transport",
    "endpoint",
    "protocol",
    "runtime",
    "api",
    "capi",
];

fn check(path: &Path, own: &str, allowed: &[&str]) {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.for_each(|entry| check(&entry.unwrap().path(), own, allowed));
    }
    for rest in fs::read_to_string(path).unwrap().split("crate::").skip(1) {
        let module = rest.split(|letter: char| !letter.is_alphanumeric()).next().unwrap();
        assert!(module == own || allowed.contains(&module), "{path:?} uses crate::{module}");
    }
}

#[test]
fn each_folder_imports_only_what_it_may() {
    for (at, folder) in LAYERS.into_iter().enumerate() {
        let allowed = if folder == "capi" { &["api"] } else { &LAYERS[..at] };
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder), folder, allowed);
    }
}
