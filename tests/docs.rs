//! The code in the manual is code that the tests compile and run, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

#[path = "../examples/two_workers.rs"]
mod two_workers;

fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let wanted = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    wanted.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn manual() -> Vec<(PathBuf, String)> {
    ["docs/user", "docs/api", "docs/internals"].map(|folder| files(folder, "md")).concat()
}

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(move |rest| rest.split_once(end).unwrap().0)
}

fn assert_shown_code_is_in(
    programs: &[(PathBuf, String)],
    pages: &[(PathBuf, String)],
    fence: &str,
) {
    let words = |code: &str| code.split_whitespace().collect::<String>();
    let blocks: Vec<_> = pages.iter().flat_map(|page| between(&page.1, fence, "```")).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        assert!(programs.iter().any(|it| words(&it.1).contains(&words(block))), "{block}");
    }
}

#[test]
fn shown_code_is_part_of_a_program_that_runs() {
    let programs = [files("examples", "c"), files("tests/cuda", "c")].concat();
    assert_shown_code_is_in(&programs, &manual(), "```c\n");
    let pages = [files("docs/user", "md"), files("docs/api", "md")].concat();
    assert_shown_code_is_in(&files("examples", "rs"), &pages, "```rust\n");
}

#[test]
fn the_rust_example_runs() {
    assert_eq!(two_workers::main(), Ok(()));
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|letter: char| letter != '-' && !letter.is_alphanumeric(), "")
    };
    for (page, text) in [manual(), files("", "md")].concat() {
        for link in between(&text, "](", ")") {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page:?}: {link}");
        }
    }
}
