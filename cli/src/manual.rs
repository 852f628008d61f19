//! `tagwire manual`: the page tagwire(1), made from the same definitions as `--help`.

use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

/// The sections that close the page, each with its heading.
const CLOSING_SECTIONS: [(&str, &str); 3] = [
    (
        "ENVIRONMENT",
        "No setting is needed for a correct run. `tagwire info` lists the TAGWIRE_* variables \
         with their meanings. TAGWIRE_LOG=info prints each peer's path, and TAGWIRE_SUMMARY=on \
         each rank's traffic.",
    ),
    (
        "EXIT STATUS",
        "That of COMMAND; or 2 for a mistake in the arguments, 125 where Tagwire fails, 126 where \
         COMMAND cannot be executed, and 127 where it is not found.",
    ),
    ("SEE ALSO", "mpirun(1)"),
];

type Renderer = fn(&Man, &mut dyn Write) -> io::Result<()>;

/// The lines of one of clap_mangen's sections, without the preamble and heading before them.
fn body(man: &Man, render: Renderer) -> String {
    let mut bytes = Vec::new();
    render(man, &mut bytes).expect("a vector takes any write");
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().skip_while(|line| !line.starts_with(".SH")).skip(1);
    lines.map(|line| format!("{line}\n")).collect()
}

/// A command's usage line. clap_mangen's own would leave out the options' values.
fn synopsis(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    Roff::new().text([roman(usage.trim_start_matches("Usage: "))]).to_roff()
}

/// A command's description, options and examples.
fn subsection(command: &Command) -> String {
    let man = Man::new(command.clone());
    let mut text = format!(".SS {}\n", command.get_name());
    text += &body(&man, Man::render_description_section);
    text += &body(&man, Man::render_options_section);
    if command.get_after_help().is_some() {
        text += &format!(".PP\n.nf\n{}.fi\n", body(&man, Man::render_extra_section));
    }
    text
}

/// clap_mangen would give each command a page of its own. They are short, so here they share one.
pub fn page(program: Command) -> String {
    let mut program = program.disable_help_subcommand(true).disable_help_flag(true);
    program.build();
    let commands: Vec<_> = program.get_subcommands().filter(|it| !it.is_hide_set()).collect();
    let synopses: Vec<_> = commands.iter().copied().map(synopsis).collect();

    let man = Man::new(program.clone());
    let source = concat!("Tagwire ", env!("CARGO_PKG_VERSION"));
    let mut page = Roff::new().control("TH", ["TAGWIRE", "1", "\"\"", source]).render();
    page += &format!(".SH NAME\n{}", body(&man, Man::render_name_section));
    page += &format!(".SH SYNOPSIS\n{}", synopses.join(".br\n"));
    page += &format!(".SH DESCRIPTION\n{}", body(&man, Man::render_description_section));
    page.extend(commands.into_iter().map(subsection));
    for (heading, text) in CLOSING_SECTIONS {
        page += &Roff::new().control("SH", [heading]).text([roman(text)]).to_roff();
    }
    page
}
