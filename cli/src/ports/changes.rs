// SPDX-License-Identifier: MIT
//! Asking the daemon for a change, and doing the part of it that the daemon may not.

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use pvio_control::{CHANGE_PATIENCE, Changes, InterfaceChange, PATIENCE, PortNote, Request};
use serde::de::DeserializeOwned;

use crate::args::Place;

/// Sends a request that changes ports, and waits until they have changed.
pub fn ask<T: DeserializeOwned>(place: &Place, request: &Request) -> Result<T> {
    let mut client = place.connect()?;
    // A daemon that is stopped must not be waited for so long, nor find the change queued when it goes on.
    client.call::<()>(&Request::Ping).or_else(|error| match error {
        // An older daemon does not know that request, but has answered.
        pvio_control::Error::Refused(_) => Ok(()),
        error => Err(error),
    })?;
    client.ask(request)?;
    Ok(client.reply(CHANGE_PATIENCE)?.0)
}

/// The daemon never keeps the right to enter a namespace, so we do that with our caller's rights.
fn finish_in_namespace(place: &Place, port: &str) -> Result<()> {
    let (mut client, request) =
        (place.connect()?, Request::InterfaceChange { name: port.to_owned() });
    client.ask(&request)?;
    let (Some(change), fds): (Option<InterfaceChange>, _) = client.reply(PATIENCE)? else {
        return Ok(());
    };
    // In a thread of its own, so that this one stays in its namespace.
    let inside = std::thread::spawn(move || {
        let namespace = fds.first().context("the switch sent no namespace")?;
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .context("this command may not enter it either")?;
        pvio_switch::change_interface(&change).context("the kernel refused the change there")
    });
    inside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    // Asking again has the daemon see that it is done.
    Ok(client.call::<Option<InterfaceChange>>(&request).map(drop)?)
}

/// As [`ask`], for a reload or a `port set`. It finishes what it can of the changes that are left.
pub fn make(place: &Place, request: &Request) -> Result<Changes> {
    let mut changes: Changes = ask(place, request)?;
    changes.unfinished.retain_mut(|PortNote { port, note }| {
        match finish_in_namespace(place, port) {
            Err(why) => {
                *note += &format!(" ({why:#})");
                true
            }
            Ok(()) => {
                changes.changed.extend((!changes.changed.contains(port)).then(|| port.clone()));
                false
            }
        }
    });
    Ok(changes)
}

/// Adds a line for each port that is down or unfinished.
pub fn with_notes(mut text: String, changes: &Changes) -> String {
    for PortNote { port, note } in &changes.waiting {
        text += &format!("\n{port} is down: {note}");
    }
    for PortNote { port, note } in &changes.unfinished {
        text += &format!("\n{port}: {note}");
    }
    text
}

pub fn describe_set(changes: &Changes) -> String {
    let names = [&changes.changed[..], &changes.replaced].concat().join(", ");
    let text = if !changes.disconnected.is_empty() {
        format!(
            "Changed {names}. That cannot be done under traffic, so its program, guest or interface was disconnected."
        )
    } else if names.is_empty() {
        "The port already has these options.".to_owned()
    } else {
        format!("Changed {names}.")
    };
    with_notes(text, changes)
}
