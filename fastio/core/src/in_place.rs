// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Building frames straight in their receiver's slab.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::abi::FRAME_MIN;
use crate::{MappedPort, Wakes, sys};

struct Building<F> {
    fill: F,
    len: usize,
    /// A panic must not unwind through C, which would leave the lane busy.
    panic: Option<Box<dyn Any + Send>>,
}

unsafe extern "C" fn build<F: FnMut(&mut [u8])>(
    context: *mut c_void,
    first: *mut u8,
    stride: u32,
    frames: u32,
) -> u32 {
    // SAFETY: send_in_place() made the context, and its call is still under way.
    let Building { fill, len, panic } = unsafe { &mut *context.cast::<Building<F>>() };
    let mut built = 0;
    let all = AssertUnwindSafe(|| {
        while built < frames {
            let frame = first.wrapping_add((built * stride) as usize);
            // SAFETY: the body has reserved that room in a slab that the view maps.
            fill(unsafe { std::slice::from_raw_parts_mut(frame, *len) });
            built += 1;
        }
    });
    *panic = catch_unwind(all).err();
    built
}

impl MappedPort {
    /// Sends up to `count` frames of `len` bytes, each of which `fill` builds where its receiver
    /// will read it. Their first bytes are then set to `header`. Returns how many it has sent.
    ///
    /// It sends none unless the transmit ring is empty, and frames with that header would go
    /// unchanged to one port, or if a copy is faster or due to be timed. It stops when that port
    /// has no room. It counts as a txsync, which allows [one caller at a time](crate#concurrent-calls).
    #[inline]
    pub fn send_in_place<F: FnMut(&mut [u8])>(
        &self,
        wakes: &mut Wakes,
        header: &[u8; FRAME_MIN],
        (count, len): (u32, usize),
        fill: F,
    ) -> u32 {
        let mut building = Building { fill, len, panic: None };
        let builder = sys::pvio_builder {
            build: Some(build::<F>),
            context: (&raw mut building).cast(),
            len: len.try_into().unwrap_or(0),
            header: *header,
        };
        let (view, id) = (&self.view.raw, self.id().raw());
        // SAFETY: as in txsync(), and the builder lives for the call.
        let sent = unsafe { sys::fastio_send_in_place(view, id, &mut wakes.0, &builder, count) };
        building.panic.map_or(sent, |panic| resume_unwind(panic))
    }
}
