// SPDX-License-Identifier: MIT
//! What a port with all its rules keeps of its rate. `allow-ip=` reads IP headers, so the frames
//! here are UDP datagrams, of several flows.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use etherparse::PacketBuilder;
use pvio::Port;
use pvio_control::Mac;

use crate::load::{SERVED_BATCH, address};
use crate::ours::Ours;
use crate::rounds::Bench;
use crate::spread::at_least;
use crate::threads::on_first_cpu;
use crate::who::SERVED;

const FLOWS: usize = 16;
/// The MAC addresses that each port may use.
const ADDRESSES: usize = 4;
/// The frames that may be under way in each direction.
const WINDOW: usize = 512;

fn nth_address(end: usize, number: usize) -> Mac {
    let mut mac = address(end);
    mac.0[5] ^= number as u8;
    mac
}

fn all_rules(end: usize) -> String {
    let macs = Vec::from_iter((0..ADDRESSES).map(|number| nth_address(end, number).to_string()));
    format!(
        "vlan=5,max-addresses=8,allow={},allow-ip=192.0.2.{end}+2001:db8::{end},rate=200M,bitrate=400G,isolated={}",
        macs.join("+"),
        end == 0
    )
}

fn datagrams(end: usize, ipv6: bool, size: usize, addresses: usize) -> Result<Vec<Vec<u8>>> {
    let v6 = |end| std::net::Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, end as u16).octets();
    let v4 = |end| [192, 0, 2, end as u8];
    let of_flow = |flow| {
        let from = nth_address(end, flow % addresses);
        let to = nth_address(1 - end, flow / addresses % addresses);
        let ethernet = PacketBuilder::ethernet2(from.0, to.0);
        let ip = match ipv6 {
            true => ethernet.ipv6(v6(end), v6(1 - end), 64),
            false => ethernet.ipv4(v4(end), v4(1 - end), 64),
        };
        let (udp, mut frame) = (ip.udp(5000 + flow as u16, 9), Vec::new());
        let payload = vec![flow as u8; size - udp.size(0)];
        udp.write(&mut frame, &payload)?;
        Ok(frame)
    };
    (0..FLOWS).map(of_flow).collect()
}

/// Each port sends its frames in turn, and compares what it gets with the other's. Returns Mpps.
fn exchange(mut ports: [Port; 2], frames: &[Vec<Vec<u8>>; 2], time: Duration) -> Result<f64> {
    let (start, mut sent, mut checked) = (Instant::now(), [0; 2], [0; 2]);
    while start.elapsed() < time {
        for (end, port) in ports.iter_mut().enumerate() {
            while let Some(frame) = port.rx().pop() {
                // The other's announcement is a broadcast, and may arrive at any time.
                if frame.data.starts_with(&[0xff; 6]) {
                    continue;
                }
                let expected = &frames[1 - end][checked[1 - end] % FLOWS];
                ensure!(frame.data == expected, "a frame was lost or changed");
                checked[1 - end] += 1;
            }
            for _ in 0..(WINDOW + checked[end] - sent[end]).min(SERVED_BATCH as usize) {
                let frame = &frames[end][sent[end] % FLOWS];
                let Some(buffer) = port.tx().push(frame.len()) else { break };
                buffer.copy_from_slice(frame);
                sent[end] += 1;
            }
            port.sync()?;
        }
    }
    ensure!(checked.iter().all(|&count| count > 0), "nothing arrived");
    Ok(checked.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64() / 1e6)
}

pub fn guarded(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    let start = |[a, b]: [String; 2]| {
        Ours::start(settings, &[format!("--port=app:a,{a}"), format!("--port=app:b,{b}")])
    };
    let mut switches = [start([0, 1].map(all_rules))?, start(Default::default())?];
    for (ipv6, size, addresses) in
        [(false, 60, 1), (false, 60, ADDRESSES), (true, 78, 1), (false, 1500, 1)]
    {
        let frames = [datagrams(0, ipv6, size, addresses)?, datagrams(1, ipv6, size, addresses)?];
        let found = bench.race(&mut switches, |ours| {
            let ports = ours.open_pair()?;
            on_first_cpu(settings, || exchange(ports, &frames, settings.time))
        })?;
        let macs = if addresses > 1 { ", mixed MACs" } else { "" };
        let work = format!("all rules, IPv{}, {size} B{macs}", if ipv6 { 6 } else { 4 });
        let without = SERVED.called("no rules");
        bench.figure(&work, SERVED, "Mpps", &found[0], "ends on one core");
        bench.figure(&work, without, "Mpps", &found[1], "");
        bench.ratio(&work, (SERVED, &found[0]), (without, &found[1]), at_least(0.7));
    }
    Ok(())
}
