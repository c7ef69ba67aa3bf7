// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Generated from the C headers by `make bindings`. Do not edit.
/// Calls another macro with the name and the description of each of a port's counters.
#[macro_export]
macro_rules! for_port_counters {
    ($then:ident) => {
        $then! {
            tx_frames "Frames taken from the transmit ring, including dropped ones."
            tx_bytes "The bytes of those frames, where they could be read."
            tx_syncs "Syncs that found something to send."
            tx_flooded "Frames that were flooded."
            not_learned "Times that the address table had no room for a source address."
            address_conflicts "Times that the port sent from an address reserved for another."
            probes "Loop probes that the daemon sent to the port."
            rx_frames "Frames that the port has received and released."
            rx_bytes "Bytes delivered to the port, including those of queued and unread frames."
            rx_syncs "Syncs that released frames."
            rx_queued "Frames that wait in the port's slab now."
        }
    };
}
