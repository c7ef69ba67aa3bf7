/* SPDX-License-Identifier: MIT */
/* netmap's syncs, which copy frames between the program's rings and libpvio's. */
#ifndef SYNC_H
#define SYNC_H

#include "port.h"

/*
 * Syncs the rings of those directions; the caller has the port's lock. It fails if the program has
 * broken a rule of the rings or libpvio fails, but still moves the frames that it can.
 */
int port_sync(struct port *port, unsigned int directions);

#endif
