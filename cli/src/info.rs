//! `tagwire info`: what this machine offers and how Tagwire is set.

use std::fmt::{self, Display};

use serde_json::{Value, json};
use tagwire::{Context, SettingInfo, Settings, TransportInfo};

use crate::advice::{self, Advice};
use crate::component::Components;
use crate::failure::Failure;

const VERSION: &str = env!("CARGO_PKG_VERSION");

const ON_MPICH: &str = "MPICH 5, and any MPICH that was built with shared memory of its own, keeps \
    local traffic there; only messages between hosts go through libucp";

pub struct Report {
    transports: Vec<TransportInfo>,
    settings: Vec<SettingInfo>,
    tree: Components,
    advice: Vec<Advice>,
}

impl Report {
    pub fn gather(settings: Settings) -> Result<Self, Failure> {
        let (tree, described) = (Components::locate()?, settings.describe());
        let transports = Context::new(settings).transports();
        Ok(Self {
            advice: advice::gather(&transports, &tree),
            transports,
            settings: described,
            tree,
        })
    }

    pub fn json(&self) -> Value {
        let transport = |it: &TransportInfo| {
            let TransportInfo { name, device, port, unusable, .. } = it;
            json!({"name": name, "device": device, "port": port, "unusable": unusable})
        };
        let setting = |it: &SettingInfo| json!({"name": it.name, "value": it.value, "default": it.default, "help": it.help});
        let component = |series: &String| json!({"series": series, "path": self.tree.pml(series).to_string_lossy()});
        let libucp = self.tree.libucp();
        json!({
            "version": VERSION,
            "transports": Value::from_iter(self.transports.iter().map(transport)),
            "settings": Value::from_iter(self.settings.iter().map(setting)),
            "components": Value::from_iter(self.tree.series().iter().map(component)),
            "libucp": libucp.is_file().then(|| libucp.to_string_lossy()),
            "mpich": ON_MPICH,
            "advice": self.advice,
        })
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "Tagwire {VERSION}\n\nTransports and devices")?;
        let width = self.transports.iter().map(|it| it.device.len()).max().unwrap_or(0);
        for transport in &self.transports {
            write!(out, "  {:6} {:width$}  ", transport.name, transport.device)?;
            match &transport.unusable {
                Some(reason) => writeln!(out, "unusable: {reason}")?,
                None => writeln!(out, "usable")?,
            }
        }

        writeln!(out, "\nSettings")?;
        for SettingInfo { name, value, default, help, .. } in &self.settings {
            writeln!(out, "  {name}={value}  (default: {default})\n      {help}")?;
        }

        writeln!(out, "\nWays into an MPI")?;
        for series in self.tree.series() {
            writeln!(out, "  Open MPI {series}  {}", self.tree.pml(&series).display())?;
        }
        let libucp = self.tree.libucp();
        let state = if libucp.is_file() { "" } else { "  (missing)" };
        writeln!(out, "  libucp        {}{state}\n      {ON_MPICH}", libucp.display())?;

        writeln!(out, "\nWhat would make this machine faster")?;
        for Advice { problem, remedy } in &self.advice {
            writeln!(out, "  {problem}\n      {remedy}")?;
        }
        if self.advice.is_empty() {
            writeln!(out, "  nothing that Tagwire knows of")
        } else {
            Ok(())
        }
    }
}
