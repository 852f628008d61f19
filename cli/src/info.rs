//! `tagwire info`: what this machine offers and how Tagwire is set.

use std::fmt::{self, Display};
use std::path::PathBuf;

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
    /// By Open MPI's series.
    components: Vec<(String, PathBuf)>,
    libucp: PathBuf,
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
            components: tree.series().into_iter().map(|it| (it.clone(), tree.pml(&it))).collect(),
            libucp: tree.libucp(),
        })
    }

    pub fn json(&self) -> Value {
        let transport = |it: &TransportInfo| json!({"name": it.name, "device": it.device, "port": it.port, "unusable": it.unusable});
        let setting = |it: &SettingInfo| json!({"name": it.name, "value": it.value, "default": it.default, "help": it.help});
        let component = |(series, path): &(String, PathBuf)| json!({"series": series, "path": path.to_string_lossy()});
        json!({
            "version": VERSION,
            "transports": Value::from_iter(self.transports.iter().map(transport)),
            "settings": Value::from_iter(self.settings.iter().map(setting)),
            "components": Value::from_iter(self.components.iter().map(component)),
            "libucp": self.libucp.is_file().then(|| self.libucp.to_string_lossy()),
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
        for (series, path) in &self.components {
            writeln!(out, "  Open MPI {series}  {}", path.display())?;
        }
        let state = if self.libucp.is_file() { "" } else { "  (missing)" };
        writeln!(out, "  libucp        {}{state}\n      {ON_MPICH}", self.libucp.display())?;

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
