/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Every header that declares something for Rust, or that describes shared memory. */
#include <pvio/gate_host.h>
#include <pvio/guest.h>
#include <pvio/nic.h>
#include <pvio/ring.h>

#include "../body/nic/receive.h"
#include "../body/nic/transmit.h"
#include "../body/tx/txsync.h"
#include "../host/host.h"
#include "../search/search.h"
