//! The import rules of docs/internals/architecture.md.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// Each folder may import those before it.
const LAYERS: [&str; 11] = [
    "base",
    "diagnosis",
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

/// All that the protocols may import of the layers that make system calls. The simulation replaces
/// what lies behind these files.
const TRAIT_FILES: [&str; 5] = [
    "memory::buffer",
    "memory::region",
    "transport::frames",
    "transport::local",
    "transport::remote_memory",
];

/// The path of a module or an item, such as `["wire", "frame", "Head"]`.
type Name = Vec<String>;

/// What one file says, outside its tests.
#[derive(Default)]
struct File {
    /// The path behind each name that a `use` brings in, and the paths of its globs.
    bindings: BTreeMap<String, Name>,
    globs: Vec<Name>,
    /// The paths that it uses itself. A re-export is no use.
    uses: Vec<Name>,
    children: Vec<String>,
    inline_depth: usize,
}

impl File {
    /// Inside an inline module, `super` is still this file.
    fn note_use(&mut self, path: &[String]) {
        let skipped = path.iter().take(self.inline_depth).take_while(|it| *it == "super").count();
        self.uses.push(path[skipped..].into());
    }

    fn add_tree(&mut self, mut path: Name, tree: &UseTree, is_reexport: bool) {
        let (original, bound) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_tree(path, &step.tree, is_reexport);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|it| self.add_tree(path.clone(), it, is_reexport));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        path.extend((original != "self").then(|| original.to_string()));
        if !is_reexport {
            self.note_use(&path);
        }
        let bound = if bound == "self" { path[path.len() - 1].clone() } else { bound.to_string() };
        if self.inline_depth == 0 {
            self.bindings.insert(bound, path);
        }
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        let is_test = |attribute: &syn::Attribute| {
            attribute.path().is_ident("cfg")
                && attribute.parse_args().is_ok_and(|word: syn::Ident| word == "test")
        };
        if item.attrs.iter().any(is_test) {
            return;
        } else if item.content.is_none() {
            return self.children.push(item.ident.to_string());
        }
        self.inline_depth += 1;
        visit::visit_item_mod(self, item);
        self.inline_depth -= 1;
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let words: Name = path.segments.iter().map(|it| it.ident.to_string()).collect();
        if words.len() > 1 {
            self.note_use(&words);
        }
        visit::visit_path(self, path);
    }
}

/// The files of src/, by their modules' paths.
struct Crate(BTreeMap<Name, File>);

impl Crate {
    fn read() -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let (mut files, mut left) = (BTreeMap::new(), vec![Name::new()]);
        while let Some(module) = left.pop() {
            let stem = source.join(module.join("/"));
            let places = [stem.join("mod.rs"), stem.join("lib.rs"), stem.with_extension("rs")];
            let text = places.iter().find_map(|it| std::fs::read_to_string(it).ok()).unwrap();
            let mut file = File::default();
            file.visit_file(&syn::parse_file(&text).unwrap());
            left.extend(
                file.children.iter().map(|it| [&module[..], std::slice::from_ref(it)].concat()),
            );
            files.insert(module, file);
        }
        Self(files)
    }

    /// The file that defines what a path names. A folder as such is none.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Name> {
        let file = &self.0[module];
        let Some((first, rest)) = path.split_first() else {
            return file.children.is_empty().then(|| module.into());
        };
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(module, rest),
            "super" => self.resolve(&module[..module.len() - 1], rest),
            _ if file.children.contains(first) => {
                self.resolve(&[module, std::slice::from_ref(first)].concat(), rest)
            }
            _ => match file.bindings.get(first).filter(|bound| bound[0] != *first) {
                Some(bound) => self.resolve(module, &[bound, rest].concat()),
                None => Some(module.into()),
            },
        }
    }

    /// The other files that each file imports.
    fn imports(&self) -> BTreeMap<String, BTreeSet<String>> {
        let of_file = |(module, file): (&Name, &File)| {
            let found =
                file.uses.iter().chain(&file.globs).filter_map(|it| self.resolve(module, it));
            let others = found.filter(|other| other != module).map(|other| other.join("::"));
            (module.join("::"), others.collect())
        };
        self.0.iter().filter(|(module, _)| !module.is_empty()).map(of_file).collect()
    }
}

fn layer(file: &str) -> usize {
    let folder = file.split("::").next().unwrap();
    LAYERS.iter().position(|&it| it == folder).unwrap_or_else(|| panic!("{file} is in no layer"))
}

/// Fails with each import that a rule forbids.
#[track_caller]
fn forbid(is_forbidden: impl Fn(&str, &str) -> bool) {
    let imports = Crate::read().imports();
    assert!(imports["endpoint::path"].contains("transport::frames"), "re-exports are not followed");
    let pairs = imports.iter().flat_map(|(file, all)| all.iter().map(move |other| (file, other)));
    let found = pairs.filter(|(file, other)| is_forbidden(file, other));
    let lines: Vec<_> = found.map(|(file, other)| format!("{file} imports {other}")).collect();
    assert!(lines.is_empty(), "{}", lines.join("\n"));
}

#[test]
fn each_folder_imports_only_those_before_it() {
    forbid(|file, other| layer(other) > layer(file));
}

#[test]
fn the_protocols_reach_the_system_through_traits_alone() {
    forbid(|file, other| {
        let is_system = (layer("sys")..=layer("transport")).contains(&layer(other));
        layer(file) == layer("protocol") && is_system && !TRAIT_FILES.contains(&other)
    });
}

#[test]
fn nothing_above_the_endpoints_imports_a_transport() {
    forbid(|file, other| {
        let is_in_a_transport =
            layer(other) == layer("transport") && other.matches("::").count() > 1;
        layer(file) > layer("endpoint") && is_in_a_transport
    });
}

#[test]
fn no_file_is_in_an_import_cycle() {
    let imports = Crate::read().imports();
    let leads_to = |from: &str, to: &str| {
        let (mut seen, mut left) = (BTreeSet::new(), vec![from]);
        while let Some(file) = left.pop() {
            left.extend(imports[file].iter().map(String::as_str).filter(|&it| seen.insert(it)));
        }
        seen.contains(to)
    };
    forbid(|file, other| leads_to(other, file));
}
