// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The body on real shared memory, with each sync called by the test: no daemon, no scheduler.

mod addresses;
mod against_reference;
mod bad_slots;
mod builds;
mod card;
mod gate;
mod in_place;
mod loops;
mod nic;
mod object;
mod offloads;
mod protection;
mod rates;
mod reclaim;
mod revision;
mod rig;
mod rings;
mod search;
mod seed;
mod shares;
mod stepping;
mod switching;
mod tenants;
