// SPDX-License-Identifier: MIT
//! What attaches QEMU to a `stream` port.

use std::path::Path;

use pvio_control::{Mac, PortSpec};

use crate::ports::Instructions;
use crate::ports::instructions::{path_for_qemu, qemu_arguments};

pub fn instructions(spec: &PortSpec, socket: &Path) -> Result<Instructions, String> {
    let (path, we_listen) = (path_for_qemu(socket)?.replace(',', ",,"), spec.listen != Some(false));
    let (id, mac) =
        (format!("pvio-{}", spec.name), spec.address().unwrap_or(Mac::of_name(&spec.name)));
    let [qemu, qemu_9_2] = ["server=off", "server=off,reconnect-ms=1000"].map(|as_client| {
        let role = if we_listen { as_client } else { "server=on" };
        qemu_arguments(&[
            ("netdev", &format!("stream,id={id},addr.type=unix,addr.path={path},{role}")),
            ("device", &format!("virtio-net-pci,netdev={id},mac={mac}")),
        ])
    });
    Ok(Instructions {
        qemu,
        qemu_9_2,
        footnote: we_listen.then_some("On QEMU 8.0 to 9.1, add reconnect=1 to -netdev.".to_owned()),
        ..Instructions::summary("Its guest needs no shared memory, and any NIC model will do.")
    })
}
