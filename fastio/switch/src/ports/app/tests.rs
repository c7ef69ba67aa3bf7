// SPDX-License-Identifier: MIT

use std::os::fd::AsRawFd;

use nix::sys::socket::{Shutdown, shutdown};
use pvio_control::{Client, Error};

use super::*;
use crate::ports::harness::{Harness, PATIENCE};

/// Sends a request on the port's socket, and lets the port answer.
fn ask(harness: &mut Harness, request: &Request) -> Client {
    let client = Client::connect(&harness.dir.port("p")).unwrap();
    client.ask(request).unwrap();
    harness.run();
    client
}

fn attach(harness: &mut Harness) -> Client {
    ask(harness, &Request::Attach(Attach::default()))
}

fn code(mut client: Client) -> Code {
    match client.reply::<Attached>(PATIENCE) {
        Err(Error::Refused(refusal)) => refusal.code,
        other => panic!("it was not refused: {other:?}"),
    }
}

#[test]
fn one_program_has_the_port_until_it_leaves_even_through_a_restart() {
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let mut first = attach(&mut harness);
    assert_eq!(first.reply::<Attached>(PATIENCE).unwrap().1.len(), 3);
    harness.restart();
    assert_eq!((code(attach(&mut harness)), harness.down()), (Code::Taken, None));
    assert_eq!(code(ask(&mut harness, &Request::Status)), Code::Denied);
    drop(first);
    // Another test's child has a copy of the socket until it has started its program.
    let start = std::time::Instant::now();
    while harness.is_attached() {
        assert!(start.elapsed() < PATIENCE);
        harness.run();
    }
}

#[test]
fn no_more_connections_are_accepted_while_many_are_still_open() {
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let mut acceptor = Acceptor::new(harness.port.listener().unwrap().clone());
    let socket = acceptor.listener.fd().unwrap().as_raw_fd();
    // So that the port itself does not watch the socket too.
    harness.send(Event::Closed);
    let _clients: Vec<_> =
        (0..20).map(|_| Client::connect(&harness.dir.port("p")).unwrap()).collect();
    harness.with_port(|_, context| {
        acceptor.review(context);
        let mut held: Vec<_> = std::iter::from_fn(|| acceptor.accept(context, socket)).collect();
        assert_eq!((held.len(), acceptor.next_review().is_some()), (8, true));
        held.pop();
        acceptor.review(context);
        assert!(acceptor.accept(context, socket).is_some());
    });
}

#[test]
fn clients_that_leave_their_descriptors_unread_get_no_more_until_they_close() {
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let mut silent = Vec::new();
    for _ in 0..2 {
        silent.push(attach(&mut harness));
        shutdown(silent.last().unwrap().as_fd().as_raw_fd(), Shutdown::Write).unwrap();
        harness.run();
    }
    assert_eq!(code(attach(&mut harness)), Code::Limit);
    silent.pop();
    // A child that another test is starting may still have a copy of that connection.
    let mut tries = std::iter::repeat_with(|| attach(&mut harness).reply::<Attached>(PATIENCE));
    assert!(tries.by_ref().take(100_000).any(|reply| reply.is_ok()));
}
