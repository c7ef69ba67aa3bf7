// SPDX-License-Identifier: MIT
//! The one declaration of each port option. The command line, the configuration file, the protocol,
//! `added.json`, `port set` and `--help` all follow from it.
//!
//! ```text
//! field: Type { "key" = "VALUE", parser, Scope, Effect, "help" }
//! ```
//!
//! The field's name is its key in JSON, so it never changes. A rule has no scope or effect, because
//! every port takes it and it always changes under traffic.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::option::{Effect, Field, PortOption, Scope, declare_options};
use crate::{FileMode, Gate, Mac, Owner, Prefix, ZeroCopy, parse};

declare_options! {
    port {
        peer: Option<String> { "peer" = "NAME", parse::peer, AllKinds, Live,
            "wire it to that port, with no learning" }
        description: Option<String> { "description" = "TEXT", parse::description, AllKinds, Live,
            "a note for people, which the status shows" }
        mirror: BTreeSet<String> { "mirror" = "PORT+...|all", parse::mirrored, AllKinds, Live,
            "it gets a copy of the frames from and to these ports, and sends nothing" }
        mirror_vlan: BTreeSet<(u16, u16)> { "mirror-vlan" = "10+20-29", parse::vlan_range, AllKinds, Live,
            "it gets a copy of these VLANs' frames; with mirror=, only of those ports'" }
        path: Option<PathBuf> { "path" = "FILE", parse::path, SomeKinds, Live,
            "its socket; D/NAME.sock by default" }
        owner: Option<Owner> { "owner" = "USER[:GROUP]", parse::from_str, SomeKinds, Live,
            "its socket's owner" }
        mode: Option<FileMode> { "mode" = "OCTAL", parse::from_str, SomeKinds, Live,
            "its socket's permissions; 600 by default" }
        direct: Option<bool> { "direct" = "on", parse::on_or_off, SomeKinds, Live,
            "grant direct mode on its socket too" }
        netns: Option<String> { "netns" = "NAME|PATH|PID", parse::namespace, SomeKinds, Reopen,
            "put its interface in that network namespace, and bring it up" }
        ifname: Option<String> { "ifname" = "NAME", parse::interface_name, SomeKinds, Live,
            "its interface's name; the port's by default" }
        mtu: Option<u32> { "mtu" = "BYTES", parse::mtu, SomeKinds, Live,
            "its interface's MTU; 1500 by default" }
        mac: Option<Mac> { "mac" = "ADDRESS", parse::source_address, SomeKinds, Live,
            "its interface's address" }
        offload: Option<bool> { "offload" = "off", parse::on_or_off, SomeKinds, Live,
            "no checksum or segmentation offloads" }
        queues: Option<u16> { "queues" = "N", parse::queues, SomeKinds, Live,
            "its interface's queues; by default one for each CPU in --cpu, or one for memif" }
        listen: Option<bool> { "listen" = "off", parse::on_or_off, SomeKinds, Reopen,
            "connect to the socket, which the other side makes" }
        id: Option<u32> { "id" = "N", parse::interface_id, SomeKinds, Reopen,
            "its memif interface ID; by default any, or 0 with listen=off" }
        secret_file: Option<PathBuf> { "secret-file" = "FILE", parse::path, SomeKinds, Reopen,
            "the file with its memif secret" }
        gate: Option<Gate> { "gate" = "vmfunc|cr3|off", parse::from_str, SomeKinds, Reopen,
            "lets its guest run the body itself, which opens side channels; off by default" }
        zero_copy: Option<ZeroCopy> { "zero-copy" = "tx|exposed|off", parse::from_str, SomeKinds, Reopen,
            "tx, the default, sends from the ports' own buffers; exposed also receives into them, so ports can read each other's frames" }
    }
    rules {
        vlan: Option<u16> { "vlan" = "ID", parse::vlan,
            "its untagged frames are in that VLAN" }
        trunk: BTreeSet<(u16, u16)> { "trunk" = "10+20-29|all", parse::vlan_range,
            "it has these VLANs, with their tags; a port with neither vlan nor trunk has none" }
        allow: Vec<Mac> { "allow" = "ADDRESS+...", parse::source_address,
            "it may send only from these addresses, and no other port can take them; the first is its interface's" }
        allow_ip: Vec<Prefix> { "allow-ip" = "IP[/BITS]+...", parse::from_str,
            "it may use only these IPv4 and IPv6 addresses, and cannot act as a DHCP server or a router" }
        isolated: Option<bool> { "isolated" = "on", parse::on_or_off,
            "it reaches only ports that are not isolated" }
        max_addresses: Option<u64> { "max-addresses" = "N", parse::max_addresses,
            "the switch learns no more addresses than that on it" }
        rate: Option<u64> { "rate" = "PPS", parse::rate,
            "it may send that many frames a second, such as 100k" }
        bitrate: Option<u64> { "bitrate" = "BPS", parse::bitrate,
            "it may send that many bits a second, such as 1G" }
    }
}
