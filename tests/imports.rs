//! The import rule of docs/architecture.md.

use std::fs;
use std::path::Path;

const RULE: [(&str, &[&str]); 9] = [
    ("base", &[]),
    ("wire", &["base"]),
    ("fabric", &["base"]),
    ("protocol", &["base", "wire", "fabric"]),
    ("sys", &["base"]),
    ("memory", &["base", "fabric", "sys"]),
    ("transport", &["base", "wire", "fabric", "sys", "memory"]),
    ("api", &["base", "wire", "fabric", "protocol", "sys", "memory", "transport"]),
    ("capi", &["api"]),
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
    for (folder, allowed) in RULE {
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder), folder, allowed);
    }
}
