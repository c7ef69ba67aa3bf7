// SPDX-License-Identifier: MIT
//! What to give QEMU, libvirt, DPDK or VPP so that it attaches to a port.

use std::fmt;
use std::path::Path;

use pvio_control::SOCKET_PATH_MAX;
use serde::Serialize;

/// How to use a port. As JSON, it has the fields that apply.
#[derive(Default, Serialize)]
pub struct Instructions {
    /// A sentence that comes before the rest.
    #[serde(skip)]
    pub(super) summary: String,
    /// Arguments that a guest needs once, however many ports it has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) qemu_memory: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) qemu: Vec<String>,
    /// As `qemu`, for QEMU 9.2 and later: that has `reconnect-ms`, and 10.2 has no `reconnect`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) qemu_9_2: Vec<String>,
    /// To go inside `<domain>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) libvirt_domain: Option<String>,
    /// To go inside `<devices>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) libvirt_device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) dpdk_vdev: Option<String>,
    /// Commands for VPP's prompt or its startup script, not for a shell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) vpp: Vec<String>,
    /// A sentence that comes after the rest.
    #[serde(skip)]
    pub(super) footnote: Option<String>,
}

/// A socket's path, if QEMU could be given it on a command line and in XML.
pub fn path_for_qemu(path: &Path) -> Result<&str, String> {
    let fix = "give the port another with path=";
    match path.to_str() {
        Some(text) if text.len() > SOCKET_PATH_MAX => Err(format!(
            "QEMU takes a socket's path of at most {SOCKET_PATH_MAX} bytes, and {path:?} is longer; {fix}"
        )),
        Some(text) if !text.contains(char::is_control) => Ok(text),
        _ => Err(format!(
            "the path {path:?} has a control character, which libvirt and a terminal cannot take; {fix}"
        )),
    }
}

/// The ID of a port's QEMU devices, which must start with a letter, and its `-chardev` value, in
/// which commas are doubled.
pub fn qemu_chardev(port: &str, path: &str) -> (String, String) {
    (format!("pvio-{port}"), format!("socket,id=pvio-{port},path={}", path.replace(',', ",,")))
}

/// QEMU's arguments, from flags without their `-` and their values.
pub fn qemu_arguments(pairs: &[(&str, &str)]) -> Vec<String> {
    pairs.iter().flat_map(|(flag, value)| [format!("-{flag}"), value.to_string()]).collect()
}

pub fn for_xml(text: &str) -> String {
    let escaped =
        |c: char| if "<>&'\"".contains(c) { format!("&#{};", c as u32) } else { c.into() };
    text.chars().map(escaped).collect()
}

fn for_shell(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}

impl Instructions {
    /// Instructions that are one sentence.
    pub fn summary(sentence: impl Into<String>) -> Self {
        Self { summary: sentence.into(), ..Self::default() }
    }
}

impl fmt::Display for Instructions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = |words: &[String]| {
            let pairs = words.chunks(2).map(|pair| format!("{} {}", pair[0], for_shell(&pair[1])));
            (!words.is_empty()).then(|| Vec::from_iter(pairs).join(" \\\n"))
        };
        let differ = self.qemu != self.qemu_9_2;
        f.write_str(&self.summary)?;
        for (title, part) in [
            ("QEMU, once for each guest, with its own size", lines(&self.qemu_memory)),
            (if differ { "QEMU before 9.2" } else { "QEMU" }, lines(&self.qemu)),
            ("QEMU 9.2 and later", lines(&self.qemu_9_2).filter(|_| differ)),
            ("libvirt, inside <domain>", self.libvirt_domain.clone()),
            ("libvirt, inside <devices>", self.libvirt_device.clone()),
            ("DPDK", self.dpdk_vdev.as_deref().map(|it| format!("--vdev {}", for_shell(it)))),
            ("VPP, at its prompt", Some(self.vpp.join("\n")).filter(|it| !it.is_empty())),
        ] {
            part.iter()
                .try_for_each(|it| write!(f, "\n\n{title}:\n  {}", it.replace('\n', "\n  ")))?;
        }
        self.footnote.iter().try_for_each(|footnote| write!(f, "\n\n{footnote}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_text_in_a_command_and_in_xml() {
        let path = "path=/a b/it's$(x)";
        let line = format!("printf '[%s]' {}", for_shell(path));
        let printed = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(printed.stdout, format!("[{path}]").as_bytes());
        assert_eq!(for_xml("/a'/><b"), "/a&#39;/&#62;&#60;b");
    }
}
