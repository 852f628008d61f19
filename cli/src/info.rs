//! `tagwire info`: what this machine offers and how Tagwire is set.

use std::io::{self, Write};

use tagwire::{Context, Settings};

use crate::component::Components;
use crate::failure::Failure;

pub fn print(settings: Settings) -> Result<(), Failure> {
    match report(&mut io::stdout().lock(), settings, &Components::locate()?) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(Failure::Output),
    }
}

fn report(out: &mut impl Write, settings: Settings, components: &Components) -> io::Result<()> {
    writeln!(out, "Tagwire {}", env!("CARGO_PKG_VERSION"))?;
    let described = settings.describe();

    writeln!(out, "\nTransports and devices")?;
    let transports = Context::new(settings).transports();
    let widths = transports.iter().map(|transport| transport.device.len());
    let width = widths.max().unwrap_or(0);
    for transport in transports {
        write!(out, "  {:6} {:width$}  ", transport.name, transport.device)?;
        match transport.unusable {
            Some(reason) => writeln!(out, "unusable: {reason}")?,
            None => writeln!(out, "usable")?,
        }
    }

    writeln!(out, "\nSettings")?;
    for info in described {
        let (name, value, default) = (info.name, info.value, info.default);
        writeln!(out, "  {name}={value}  (default: {default})")?;
        writeln!(out, "      {}", info.help)?;
    }

    writeln!(out, "\nWays into an MPI")?;
    for series in components.series() {
        writeln!(out, "  Open MPI {series}  {}", components.pml(&series).display())?;
    }
    let libucp = components.libucp();
    let state = if libucp.is_file() { "" } else { "  (missing)" };
    writeln!(out, "  libucp        {}{state}", libucp.display())
}
