// SPDX-License-Identifier: MIT
//! What attaches QEMU, libvirt or DPDK to a `vhost-user` port.

use std::path::Path;

use pvio_control::{Mac, PortSpec};

use crate::ports::Instructions;
use crate::ports::instructions::{for_xml, path_for_qemu, qemu_arguments, qemu_chardev};

/// Of the guest's memory in the examples.
const MEMORY: &str = "1G";
const SHARED_MEMORY_XML: &str =
    "<memoryBacking>\n  <source type='memfd'/>\n  <access mode='shared'/>\n</memoryBacking>";

pub fn instructions(spec: &PortSpec, socket: &Path) -> Result<Instructions, String> {
    let (path, we_listen) = (path_for_qemu(socket)?, spec.listen != Some(false));
    let (id, chardev) = qemu_chardev(&spec.name, path);
    let mac = spec.address().unwrap_or(Mac::of_name(&spec.name));
    let [qemu, qemu_9_2] = ["reconnect=1", "reconnect-ms=1000"].map(|reconnect| {
        let role = if we_listen { reconnect } else { "server=on" };
        // QEMU does not tell a back end when a guest turns its receive offloads off, as Linux does
        // for XDP, and the guest then drops every large frame. So the guest may not switch them.
        let device = format!("virtio-net-pci,netdev={id},mac={mac},ctrl_guest_offloads=off");
        qemu_arguments(&[
            ("chardev", &format!("{chardev},{role}")),
            ("netdev", &format!("vhost-user,id={id},chardev={id}")),
            ("device", &device),
        ])
    });
    let mode = match we_listen {
        true => "'client'>\n    <reconnect enabled='yes' timeout='1'/>\n  </source>",
        false => "'server'/>",
    };
    let server = if we_listen { "" } else { ",server=1" };
    Ok(Instructions {
        summary: String::new(),
        qemu_memory: qemu_arguments(&[
            ("m", MEMORY),
            ("object", &format!("memory-backend-memfd,id=ram,size={MEMORY},share=on")),
            ("machine", "memory-backend=ram"),
        ]),
        qemu,
        qemu_9_2,
        libvirt_domain: Some(SHARED_MEMORY_XML.to_owned()),
        // libvirt has no word for ctrl_guest_offloads, so its guests get no receive offloads at all.
        libvirt_device: Some(format!(
            "<interface type='vhostuser'>\n  <mac address='{mac}'/>\n  \
             <source type='unix' path='{}' mode={mode}\n  <model type='virtio'/>\n  \
             <driver>\n    <guest csum='off' tso4='off' tso6='off' ecn='off' ufo='off'/>\n  \
             </driver>\n</interface>",
            for_xml(path)
        )),
        dpdk_vdev: Some(format!("net_virtio_user0,path={path},mac={mac},queue_size=1024{server}")),
        vpp: Vec::new(),
        footnote: Some("Without KVM, add vectors=0 to the device, or QEMU 7.2 crashes.".to_owned()),
    })
}
