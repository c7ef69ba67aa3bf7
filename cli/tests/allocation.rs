// SPDX-License-Identifier: MIT
//! The daemon and its clients in one process, whose allocations are counted.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use pvio::{Events, Mode, Options};
use pvio_control::Dir;
use pvio_rig::{PATIENCE, await_some};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: all is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn moving_frames_and_sleeping_allocate_nothing_in_the_daemon_or_the_library() {
    let dir = tempfile::tempdir().unwrap();
    let config = pvio_switch::Config {
        has_all_file_ports: false,
        reader: None,
        kinds: Vec::new(),
        state: None,
        metrics: None,
        dir: Dir(dir.path().to_owned()),
        ports: Vec::new(),
        fabric: pvio_switch::Settings { allow_direct: true, ..Default::default() },
        ageing: Duration::from_secs(300),
        keep: Duration::ZERO,
        control_owner: Default::default(),
        control_mode: Default::default(),
    };
    std::thread::spawn(|| pvio_switch::run(config));
    let open = |(name, mode)| {
        await_some("the switch", || Ok(Options::new().dir(dir.path()).mode(mode).open(name).ok()))
            .unwrap()
    };
    let mut ports = [("a", Mode::Served), ("b", Mode::Served), ("c", Mode::Direct)].map(open);
    let mut frame = [0xff; 9000];
    frame[6] = 2;
    let mut round = |n: usize| {
        ports.rotate_left(1);
        ports[0].send(&frame[..60 + n % 2 * 8940]).unwrap();
        for port in &mut ports[1..] {
            port.wait(Events::READ, Some(PATIENCE)).unwrap();
            assert!(port.recv().unwrap().is_some());
        }
    };
    // The direct port maps the others at its first sync.
    (0..30).for_each(&mut round);
    assert!(ALLOCATIONS.load(Relaxed) > 0);
    let mut allocations_in_300 = || {
        let before = ALLOCATIONS.load(Relaxed);
        (0..300).for_each(&mut round);
        ALLOCATIONS.load(Relaxed) - before
    };
    // The daemon's upkeep allocates, by the clock, so it may fall into some of these.
    assert_eq!((0..10).map(|_| allocations_in_300()).min(), Some(0));
}
