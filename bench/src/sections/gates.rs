// SPDX-License-Identifier: MIT
//! Gated guests: from one to another, and through a NIC that they share.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use pvio_control::{Link, Mac, PciAddress, PortSpec, PortStatus, Request};
use pvio_rig::{Process, await_some};
use pvio_traffic::Received;

use crate::Settings;
use crate::guests::Guests;
use crate::rounds::Bench;
use crate::spread::NO_TARGET;
use crate::who::{SERVED, Who};

/// A guest has one gate open at a time, since its interfaces are down.
const GATES: [&str; 3] = ["off", "vmfunc", "cr3"];
const AGENTS: usize = 4;
const FAR: &str = "pvio-bench-far";

const fn gated(mode: &'static str) -> Who {
    Who { name: "pvio", mode, isolation: "KVM: each guest reaches only its own slab" }
}

fn checked(report: Received) -> Result<f64> {
    ensure!(
        report.tally.corrupt == 0 && report.tally.checked > 0,
        "a receiver's check failed: {report:?}"
    );
    Ok(report.mpps)
}

fn guest_to_guest(
    guests: &mut Guests,
    settings: &Settings,
    gate: &str,
    size: usize,
) -> Result<f64> {
    let to = guests.receive(1, gate, settings.time)?;
    guests.send(0, gate, to, size)?;
    let report = guests.received(1)?;
    guests.stop_sending(0)?;
    checked(report)
}

pub fn between_guests(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let Some(files) = &settings.guest else { return Ok(()) };
    let Some(mut guests) = bench.optional("gates", Guests::start(settings, files, 2, &GATES))
    else {
        return Ok(());
    };
    // A host inside another VM has no cr3 gate.
    let mut gates = vec![GATES[0]];
    for gate in &GATES[1..] {
        let nobody = guests.fresh_address();
        let opened = guests.send(0, gate, nobody, 60);
        guests.stop_sending(0)?;
        gates.extend(bench.optional(gate, opened).map(|()| gate));
    }
    for size in [60, 1500] {
        let found = bench.rounds(|round| {
            round.run_each(gates.iter().copied(), |gate| {
                guest_to_guest(&mut guests, settings, gate, size)
            })
        })?;
        let work = format!("guest to guest, {size} B");
        bench.figure(&work, SERVED, "Mpps", &found[0], "");
        for (gate, spread) in gates.iter().copied().zip(&found).skip(1) {
            bench.figure(&work, gated(gate), "Mpps", spread, "");
            bench.ratio(
                &work,
                (gated(gate), spread),
                (SERVED.called("pvio served"), &found[0]),
                NO_TARGET,
            );
        }
    }
    Ok(())
}

/// `pvio gen` at the NIC's far end. It ends by itself, since a signal may not reach it.
fn far_gen(far: &[String], args: String) -> Result<Process> {
    let (program, words) = far.split_first().context("the far end's command is empty")?;
    Process::start(
        Command::new(program)
            .args(words)
            .args(["gen", "--json", "--name", FAR])
            .args(args.split(' ')),
    )
}

fn to_wire(
    guests: &mut Guests,
    settings: &Settings,
    (nic, far): (&str, &[String]),
    agents: usize,
) -> Result<f64> {
    // The far end first shows where it is, and receives once all the senders are under way.
    let to = guests.fresh_address();
    await_some(&format!("a frame from the far end of {nic}"), || {
        far_gen(far, format!("tx --mac {to} --count 1"))?.finish()?;
        Ok(guests.knows(to)?.then_some(()))
    })?;
    (0..agents).try_for_each(|guest| guests.send(guest, "vmfunc", to, 60))?;
    let report = far_gen(far, format!("rx --mac {to} --seconds {}", settings.time.as_secs_f64()))?
        .report()?;
    (0..agents).try_for_each(|guest| guests.stop_sending(guest))?;
    checked(report)
}

fn from_wire(
    guests: &mut Guests,
    settings: &Settings,
    far: &[String],
    agents: usize,
) -> Result<f64> {
    let to = (0..agents).map(|guest| guests.receive(guest, "vmfunc", settings.time));
    let to: String =
        to.collect::<Result<Vec<Mac>>>()?.iter().map(|it| format!(" --dst {it}")).collect();
    far_gen(far, format!("tx --batch 16 --seconds {}{to}", 2.0 * settings.time.as_secs_f64()))?
        .finish()?;
    (0..agents).map(|guest| checked(guests.received(guest)?)).sum()
}

/// The shapes of the paper's Tables 1 and 2.
pub fn through_nic(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let Some((files, (nic, far))) = settings.guest.as_ref().zip(settings.nic.as_ref()) else {
        return Ok(());
    };
    let Some(mut guests) =
        bench.optional("NIC", Guests::start(settings, files, AGENTS, &["vmfunc"]))
    else {
        return Ok(());
    };
    let exposed =
        Who { isolation: "nothing: guests see each other's frames", ..gated("zero-copy") };
    for (zero_copy, who) in [("off", gated("vmfunc")), ("exposed", exposed)] {
        let port = Box::new(PortSpec {
            zero_copy: Some(zero_copy.parse().map_err(anyhow::Error::msg)?),
            ..PortSpec::new("nic", &PciAddress::as_name(nic))
        });
        let name = guests.daemon.call::<PortStatus>(&Request::Add { port })?.name;
        await_some(&format!("a link on {nic}"), || {
            Ok(guests
                .daemon
                .status()?
                .ports
                .into_iter()
                .find(|it| it.name == name && it.link == Link::Up))
        })?;
        for agents in 1..=AGENTS {
            (bench.progress)(&format!("nic, {agents} of {AGENTS} guests, zero-copy={zero_copy}"));
            let found = bench.rounds(|round| {
                round.run(|| to_wire(&mut guests, settings, (nic, far), agents))?;
                round.run(|| from_wire(&mut guests, settings, far, agents)).map(drop)
            })?;
            for (verb, spread) in ["send", "receive"].into_iter().zip(&found) {
                bench.figure(&format!("{agents} guests {verb}, 60 B"), who, "Mpps", spread, "");
            }
        }
        guests.daemon.call::<PortStatus>(&Request::Del { name })?;
    }
    Ok(())
}
