// SPDX-License-Identifier: MIT
//! What attaches DPDK or VPP to a `memif` port.

use std::path::Path;

use pvio_control::{Mac, PortSpec, SOCKET_PATH_MAX};

use crate::ports::Instructions;

/// A socket's path, if both programs could be given it. Neither has a way to quote one: DPDK splits
/// its arguments at commas and equals signs outside brackets, and VPP splits at spaces.
fn plain_path(path: &Path) -> Result<&str, String> {
    let is_special = |c: char| c.is_control() || c.is_whitespace() || ",=[]{}\\#".contains(c);
    let text = path.to_str().filter(|it| it.len() <= SOCKET_PATH_MAX && !it.contains(is_special));
    text.ok_or(format!(
        "DPDK and VPP take a socket's path of at most {SOCKET_PATH_MAX} bytes with no space, control \
         character or any of ,=[]{{}}\\# and {path:?} is not one; give the port another with path="
    ))
}

pub fn instructions(spec: &PortSpec, socket: &Path) -> Result<Instructions, String> {
    let (path, id) = (plain_path(socket)?, spec.id.unwrap_or(0));
    let mac = spec.address().unwrap_or(Mac::of_name(&spec.name));
    let (dpdk_role, vpp_role) = match (spec.listen, spec.queues.unwrap_or(1)) {
        (Some(false), queues) => {
            ("server", format!("master rx-queues {queues} tx-queues {queues}"))
        }
        _ => ("client", "slave".to_owned()),
    };
    let for_queues = (spec.listen == Some(false)).then(|| {
        let count = spec.queues.unwrap_or(1);
        format!(
            "Give DPDK the port's number of queues, as with testpmd's --rxq {count} --txq {count}."
        )
    });
    let for_secret = spec.secret_file.as_ref().map(|_| {
        "Add the text of the port's secret-file: \",secret=TEXT\" for DPDK, or \"secret TEXT\" to \
         VPP's create interface."
            .to_owned()
    });
    let footnote = for_queues.into_iter().chain(for_secret).reduce(|one, two| one + "\n" + &two);
    Ok(Instructions {
        // DPDK would otherwise take the path for a name in the abstract namespace.
        dpdk_vdev: Some(format!(
            "net_memif0,role={dpdk_role},id={id},socket={path},socket-abstract=no,mac={mac}"
        )),
        vpp: vec![
            format!("create memif socket id 1 filename {path}"),
            format!("create interface memif id {id} socket-id 1 hw-addr {mac} {vpp_role}"),
            format!("set interface state memif1/{id} up"),
        ],
        footnote,
        ..Instructions::default()
    })
}
