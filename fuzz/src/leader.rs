// SPDX-License-Identifier: MIT
//! A leader with one device, which the fuzzer steps.

use std::sync::Arc;

use pvio_core::{Leading, MappedPort, Wakes};
use pvio_switch::fuzzing::{
    Bell, Datapath, Device, DeviceDatapath, Inbox, Notifier, Poller, Sinks, WatchGroup, Wiring,
};

/// It has no thread.
pub struct Leader {
    datapath: DeviceDatapath,
    sinks: Sinks,
    port: Arc<MappedPort>,
}

impl Leader {
    /// Has `make` create that port's device, and returns it with its leader.
    pub fn of<D: Device + 'static>(
        port: &Arc<MappedPort>,
        make: impl FnOnce(Wiring, Notifier) -> Arc<D>,
    ) -> (Arc<D>, Self) {
        let (id, bell, mut sinks) = (port.id(), Bell::new().unwrap(), Sinks::new());
        let pollers = [WatchGroup::new(&Poller::new().unwrap())].into();
        let device = make(Wiring { id, pollers, bell }, Inbox::new().unwrap().notifier(id));
        sinks.set(id, Some((port.clone(), device.clone())));
        let datapath = DeviceDatapath::new(device.clone(), port, (0, 1), id).unwrap();
        (device, Self { datapath, sinks, port: port.clone() })
    }

    /// One turn of the leader, and the rest of a burst that its budget cut short. Returns whether
    /// anything moved.
    pub fn serve(&mut self) -> bool {
        let mut leading = Leading { sink: &self.sinks, wakes: &mut Wakes::default() };
        let moved = self.datapath.serve(&self.port, &mut leading).moved;
        while self.datapath.flush(&self.port, &mut leading) {}
        moved
    }

    /// Sends another port's frames as the leader does. Returns whether some are left.
    pub fn lead(&self, sender: &MappedPort) -> bool {
        Leading { sink: &self.sinks, wakes: &mut Wakes::default() }.txsync(sender).again()
    }
}
