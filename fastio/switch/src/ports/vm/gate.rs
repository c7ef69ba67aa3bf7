// SPDX-License-Identifier: MIT
//! The gate that a `vm` port offers its guest.

use pvio_control::{Gate, GateStatus, PortSpec};
use pvio_core::abi::{GATE_CR3, GATE_VMFUNC};
use pvio_core::{Claim, HostStatus};

use crate::ports::Context;

/// The `GATE_` number of the gate that the port offers, or 0.
pub fn offered(spec: &PortSpec) -> u32 {
    match spec.gate.unwrap_or_default() {
        Gate::Cr3 => GATE_CR3,
        Gate::Vmfunc => GATE_VMFUNC,
        _ => 0,
    }
}

fn known_to_kvm(context: Context<'_>) -> Option<HostStatus> {
    context.fabric.gates.host()?.status(context.id)
}

/// The last reason that KVM has given for closing or refusing the gate.
pub fn refusal(context: Context<'_>) -> Option<String> {
    let status = known_to_kvm(context)?;
    Some(format!("KVM closed or refused its guest's gate: {}", status.why()?))
}

/// `None` for a port that offers no gate.
pub fn status(context: Context<'_>) -> Option<GateStatus> {
    let gate = Some(context.spec.gate.unwrap_or_default()).filter(|&gate| gate != Gate::Off)?;
    let (gates, known) = (&context.fabric.gates, known_to_kvm(context));
    let port = context.attachment().map(|attachment| &attachment.port);
    let why = if let Some(why) = gates.trust.why_no_body() {
        Some(why.to_owned())
    } else if gates.host().is_none() {
        Some(gates.why_closed())
    } else if known.as_ref().is_some_and(HostStatus::is_registered) {
        let is_gated = port.is_some_and(|port| port.claim() == Claim::Gated);
        (!is_gated).then(|| "its driver has not asked for the gate".to_owned())
    } else {
        let unregistered = "its guest has not registered the body; it needs KVM, and pvio.ko";
        Some(refusal(context).unwrap_or_else(|| unregistered.to_owned()))
    };
    let calls = port.map(|port| ("calls", port.counters().calls));
    let counters = known.iter().flat_map(|known| known.counters().chain(calls));
    let counters = counters.map(|(name, count)| (name.to_owned(), count)).collect();
    Some(GateStatus { kind: gate.to_string(), open: why.is_none(), why, counters })
}
