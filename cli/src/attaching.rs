// SPDX-License-Identifier: MIT
//! What to give QEMU, libvirt or DPDK so that it attaches to a new port.

use pvio_control::{Kind, Mac, PortSpec, PortStatus};
use serde::Serialize;

/// Of the guest's memory in the examples.
const MEMORY: &str = "1G";

#[derive(Serialize)]
pub struct Added {
    #[serde(flatten)]
    port: PortStatus,
    #[serde(skip)]
    kind: Kind,
    /// Arguments that a guest needs once, however many ports it has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    qemu_memory: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    qemu: Vec<String>,
    /// As `qemu`, for QEMU 9.2 and later: that has `reconnect-ms`, and 10.2 has no `reconnect`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    qemu_9_2: Vec<String>,
    /// To go inside `<domain>`, and inside `<devices>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    libvirt_domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    libvirt_device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dpdk_vdev: Option<String>,
}

fn for_shell(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).unwrap_or_default().into_owned()
}

fn for_xml(text: &str) -> String {
    let escaped = |c: char| {
        if "<>&'\"".contains(c) || c.is_control() { format!("&#{};", c as u32) } else { c.into() }
    };
    text.chars().map(escaped).collect()
}

impl Added {
    pub fn new(spec: &PortSpec, port: PortStatus) -> Self {
        let path = port
            .socket
            .as_ref()
            .map(|path| path.to_string_lossy().into_owned())
            .unwrap_or_default();
        // QEMU's IDs must start with a letter, and its values have their commas doubled.
        let (id, socket) = (format!("pvio-{}", port.name), path.replace(',', ",,"));
        let mac = spec.address().unwrap_or(Mac::of_name(&port.name));
        let mut added = Self {
            port,
            kind: spec.kind,
            qemu_memory: Vec::new(),
            qemu: Vec::new(),
            qemu_9_2: Vec::new(),
            libvirt_domain: None,
            libvirt_device: None,
            dpdk_vdev: None,
        };
        let pairs = |pairs: &[(&str, String)]| {
            pairs.iter().flat_map(|(flag, value)| [format!("-{flag}"), value.clone()]).collect()
        };
        if spec.kind == Kind::Vm {
            added.qemu = pairs(&[
                ("chardev", format!("socket,id={id},path={socket}")),
                ("device", format!("ivshmem-doorbell,chardev={id},vectors=1,master=on")),
            ]);
            added.qemu_9_2 = added.qemu.clone();
            added.libvirt_device = Some(format!(
                "<shmem name='{id}' role='master'>\n  <model type='ivshmem-doorbell'/>\n  \
                 <server path='{}'/>\n  <msi vectors='1'/>\n</shmem>",
                for_xml(&path)
            ));
        } else if spec.kind == Kind::VhostUser {
            let we_listen = spec.listen != Some(false);
            added.qemu_memory = pairs(&[
                ("m", MEMORY.to_owned()),
                ("object", format!("memory-backend-memfd,id=ram,size={MEMORY},share=on")),
                ("machine", "memory-backend=ram".to_owned()),
            ]);
            // QEMU does not tell a back end when a guest turns its receive offloads off, as Linux
            // does for XDP, and the guest then drops every large frame. So it may not switch them.
            let device = format!("virtio-net-pci,netdev={id},mac={mac},ctrl_guest_offloads=off");
            [added.qemu, added.qemu_9_2] = ["reconnect=1", "reconnect-ms=1000"].map(|reconnect| {
                let role = if we_listen { reconnect } else { "server=on" };
                pairs(&[
                    ("chardev", format!("socket,id={id},path={socket},{role}")),
                    ("netdev", format!("vhost-user,id={id},chardev={id}")),
                    ("device", device.clone()),
                ])
            });
            added.libvirt_domain =
                Some("<memoryBacking>\n  <source type='memfd'/>\n  <access mode='shared'/>\n</memoryBacking>".to_owned());
            let mode = if we_listen {
                "'client'>\n    <reconnect enabled='yes' timeout='1'/>\n  </source>"
            } else {
                "'server'/>"
            };
            // libvirt has no word for that property, so its guests get no receive offloads at all.
            added.libvirt_device = Some(format!(
                "<interface type='vhostuser'>\n  <mac address='{mac}'/>\n  \
                 <source type='unix' path='{}' mode={mode}\n  <model type='virtio'/>\n  \
                 <driver>\n    <guest csum='off' tso4='off' tso6='off' ecn='off' ufo='off'/>\n  \
                 </driver>\n</interface>",
                for_xml(&path)
            ));
            added.dpdk_vdev = Some(format!(
                "net_virtio_user0,path={path},mac={mac},queue_size=1024{}",
                if we_listen { "" } else { ",server=1" }
            ));
        }
        added
    }

    pub fn describe(&self) -> String {
        let name = &self.port.name;
        let mut text = match (self.kind, &self.port.socket) {
            (Kind::App, Some(socket)) => {
                format!("Added {name}. A program opens it by name, or at {socket:?}.")
            }
            (Kind::Tap, _) => format!(
                "Added {name}. Give the interface an address, and bring it up with `ip link set {name} up`."
            ),
            (Kind::Xdp, _) => format!(
                "Added {name}. All that it receives now goes to the switch, and none to this host."
            ),
            (Kind::Vm, _) => format!("Added {name}. Its guest needs the driver pvio.ko."),
            _ => format!("Added {name}."),
        };
        let lines = |words: &[String]| {
            let lines: Vec<String> = words
                .chunks(2)
                .map(|pair| format!("{} {}", pair[0], for_shell(&pair[1])))
                .collect();
            (!lines.is_empty()).then(|| lines.join(" \\\n"))
        };
        let differ = self.qemu != self.qemu_9_2;
        for (title, part) in [
            ("QEMU, once for each guest, with its own size", lines(&self.qemu_memory)),
            (if differ { "QEMU before 9.2" } else { "QEMU" }, lines(&self.qemu)),
            ("QEMU 9.2 and later", lines(&self.qemu_9_2).filter(|_| differ)),
            ("libvirt, inside <domain>", self.libvirt_domain.clone()),
            ("libvirt, inside <devices>", self.libvirt_device.clone()),
            ("DPDK", self.dpdk_vdev.as_deref().map(|it| format!("--vdev {}", for_shell(it)))),
        ] {
            text.extend(part.map(|part| format!("\n\n{title}:\n  {}", part.replace('\n', "\n  "))));
        }
        if self.kind == Kind::VhostUser {
            text += "\n\nWithout KVM, add vectors=0 to the device, or QEMU 7.2 crashes.";
        }
        text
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
