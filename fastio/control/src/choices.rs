// SPDX-License-Identifier: MIT
//! Port options that are one of a few words.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The mechanism by which a guest calls the body on its own vCPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Gate {
    /// No gate: a leader serves the port.
    #[default]
    Off,
    /// The gate switches CR3 to a privileged page table, which opcode subtraction keeps safe. This
    /// is the original paper's design.
    Cr3,
    /// The gate switches to a second EPT view of memory with VMFUNC.
    Vmfunc,
}

impl Gate {
    /// Returns the gate's name, as it is written on the command line.
    pub fn name(self) -> &'static str {
        ["off", "cr3", "vmfunc"][self as usize]
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Gate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = [Self::Off, Self::Cr3, Self::Vmfunc].into_iter();
        all.find(|gate| gate.name().eq_ignore_ascii_case(text))
            .ok_or(format!("there is no gate {text:?}; write vmfunc, cr3 or off"))
    }
}

/// Which frames a NIC takes from, or puts into, the ports' own buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ZeroCopy {
    /// Every frame is copied.
    Off,
    /// The NIC reads the frames that ports send from their own buffers.
    #[default]
    Tx,
    /// The NIC also writes received frames into the ports' buffers, which lets ports read and
    /// change each other's frames.
    Exposed,
}

impl fmt::Display for ZeroCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["off", "tx", "exposed"][*self as usize])
    }
}

impl FromStr for ZeroCopy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "tx" => Ok(Self::Tx),
            "exposed" => Ok(Self::Exposed),
            _ => Err(format!(
                "zero-copy={text:?} is unknown; write off, tx, or exposed, which adds receiving \
                 and lets ports see each other's frames"
            )),
        }
    }
}
