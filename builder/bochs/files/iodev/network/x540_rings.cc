// SPDX-License-Identifier: MIT
// The rules that the X540's transmit and receive rings share.

#include "x540.h"

#include <algorithm>

namespace x540 {

namespace {

// A driver must poll for a queue's enable bit before it uses the queue.
constexpr Bit64u ENABLE_TIME = 50 * MICROSECOND;
constexpr unsigned RING_ALIGNMENT = 128, LONGEST_RING = 0xFFF80;

}

void Card::die_at(const Ring &ring, const char *format, ...)
{
  char message[300];
  va_list arguments;

  va_start(arguments, format);
  vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  die("%s queue %u, with head %u and tail %u: %s", ring.transmits ? "transmit" : "receive", ring.queue,
      ring.head(), ring.tail(), message);
}

void Card::reset_rings()
{
  for (unsigned queue = 0; queue < QUEUES; queue++) {
    tx_rings[queue] = { true, queue, &reg(TDBAL, queue, 0x40) };
    rx_rings[queue] = { false, queue, &reg(RDBAL, queue, 0x40) };
  }
  enabled_tx.clear(), enabled_rx.clear();
}

// It waits for the ring's first use, since `ethtool -t` writes patterns to these registers.
void Card::check_ring(const Ring &ring)
{
  if (ring.base() % RING_ALIGNMENT)
    die_at(ring, "its base 0x%llX is not a multiple of 128", (unsigned long long)ring.base());
  if (!ring.bytes() || ring.bytes() % RING_ALIGNMENT || ring.bytes() > LONGEST_RING)
    die_at(ring, "its length of %u bytes is not a multiple of 128 between 128 and 1 MiB", ring.bytes());
  if (ring.head() >= ring.size() || ring.tail() >= ring.size())
    die_at(ring, "that is outside its %u descriptors", ring.size());
}

void Card::write_ring_setting(Ring &ring, const Group &group, Bit32u &setting, Bit32u value)
{
  // DPDK writes a zero to a head that is zero.
  bool is_harmless = &setting == &ring.head() && value == setting;

  if (ring.is_enabled() && !is_harmless)
    die_at(ring, "%s was written while the queue was enabled%s", group.name,
           &ring == tx_rings ? "; setting DMATXCTL.TE enables it too" : "");
  setting = value;
}

void Card::write_ring_control(Ring &ring, Bit32u value)
{
  auto &enabled = ring.transmits ? enabled_tx : enabled_rx;

  ring.control() = value;
  if (ring.transmits && value & SWFLSH && may_dma())
    report_batch(ring);
  if (bool(value & QUEUE_ENABLE) == ring.is_enabled())
    return;
  if (value & QUEUE_ENABLE) {
    if (ring.head() != ring.tail())
      die_at(ring, "it was enabled with descriptors in it; move the tail once the queue is on");
    ring.on_at = now() + ENABLE_TIME;
    enabled.push_back(&ring);
  } else {
    ring = { ring.transmits, ring.queue, ring.registers };
    enabled.erase(std::find(enabled.begin(), enabled.end(), &ring));
    if (outgoing.ring == &ring)
      outgoing.ring = nullptr;
  }
}

void Card::write_tail(Ring &ring, Bit32u value)
{
  // `ethtool -t` writes patterns to the tails of receive queues that are enabled and have no ring.
  bool is_register_test = !ring.transmits && !ring.bytes() && !(reg(RXCTRL) & RXCTRL_RXEN);
  Bit32u old = ring.tail();
  unsigned owned = ring.owned();

  ring.tail() = value;
  if (!ring.is_enabled() || is_register_test || value == old)
    return;
  if (now() < ring.on_at)
    die_at(ring, "the tail moved before the queue's enable bit read as set");
  check_ring(ring);
  if (ring.owned() < owned)
    die_at(ring, "the tail moved back from %u, or passed the head", old);
  ring.handed_over.resize(ring.size());
  for (unsigned slot = old; slot != value; slot = (slot + 1) % ring.size())
    dma_read(ring.address_of(slot), &ring.handed_over[slot], sizeof(Descriptor));
}

// A real card may fetch a descriptor at any time after the tail has passed it.
Descriptor Card::fetch(Ring &ring, unsigned slot)
{
  Descriptor descriptor;

  check_ring(ring);
  dma_read(ring.address_of(slot), &descriptor, sizeof(descriptor));
  if (slot >= ring.handed_over.size() || memcmp(&descriptor, &ring.handed_over[slot], sizeof(descriptor)))
    die_at(ring, "descriptor %u was changed while the card owned it", slot);
  return descriptor;
}

}
