// SPDX-License-Identifier: MIT
// The X540's transmitter: it takes packets from the queues in turn, keeps each frame for as long as
// the wire needs, and then writes the descriptors back.

#include "x540.h"

namespace x540 {

namespace {

// The third word of an advanced descriptor.
constexpr Bit32u DATA_LENGTH = 0xFFFF, TYPE = 0xF << 20, TYPE_CONTEXT = 2 << 20, TYPE_DATA = 3 << 20;
constexpr Bit32u END_OF_PACKET = 1 << 24, REPORT_STATUS = 1 << 27, ADVANCED = 1 << 29;
constexpr Bit32u DONE = 1;
constexpr unsigned LONGEST_BUFFER = 16384, LONGEST_PACKET = 256 << 10;
// From a write of the tail until an idle transmitter starts.
constexpr Bit64u FETCH_TIME = MICROSECOND;

unsigned wthresh(const Ring &ring)
{
  return ring.control() >> 16 & 0x7F;
}

}

// With no link, a real card keeps its frames too.
bool Card::may_transmit()
{
  return reg(DMATXCTL) & DMATXCTL_TE && may_dma() && !(reg(SECTXCTRL) & SECURITY_PATH_OFF) && has_link();
}

void Card::wake_transmitter()
{
  if (outgoing.ring || !may_transmit())
    return;
  for (Ring *ring : enabled_tx)
    if (ring->owned())
      transmitter.ring_by(now() + FETCH_TIME);
}

void Card::load_context(Ring &ring, const Descriptor &descriptor)
{
  Context &context = ring.contexts[descriptor.high >> 4 & 1];

  if (descriptor.high >> 5 & 3)
    die_at(ring, "a context has the index %u, and a queue has only two", descriptor.high >> 4 & 7);
  context.is_loaded = true;
  context.ip_len = descriptor.address & 0x1FF;
  context.mac_len = descriptor.address >> 9 & 0x7F;
  context.vlan = descriptor.address >> 16 & 0xFFFF;
  context.is_ipv4 = descriptor.low >> 10 & 1;
  context.l4_type = descriptor.low >> 11 & 3;
  context.l4_len = descriptor.high >> 8 & 0xFF;
  context.mss = descriptor.high >> 16;
}

// Makes the ring's next packet the outgoing one, if it has one.
bool Card::take_packet(Ring &ring)
{
  Descriptor first = {};

  packet.clear();
  outgoing.buffers = 0;
  for (unsigned n = 0; n < ring.owned(); n++) {
    unsigned slot = ring.after_head(n);
    Descriptor descriptor = fetch(ring, slot);
    Bit32u command = descriptor.low, len = command & DATA_LENGTH;

    if (!(command & ADVANCED))
      die_at(ring, "descriptor %u is a legacy one, which is not modelled", slot);
    if ((command & TYPE) == TYPE_CONTEXT) {
      if (!packet.empty())
        die_at(ring, "descriptor %u is a context in the middle of a packet", slot);
      load_context(ring, descriptor);
      continue;
    }
    if ((command & TYPE) != TYPE_DATA)
      die_at(ring, "descriptor %u has the unknown type %u", slot, (command & TYPE) >> 20);
    if (!len || len > LONGEST_BUFFER || packet.size() + len > LONGEST_PACKET)
      die_at(ring, "descriptor %u adds %u bytes to a packet of %zu", slot, len, packet.size());
    if (command & REPORT_STATUS && !(command & END_OF_PACKET))
      die_at(ring, "descriptor %u has RS without EOP", slot);
    if (!outgoing.buffers++)
      first = descriptor;
    packet.resize(packet.size() + len);
    dma_read(descriptor.address, &packet[packet.size() - len], len);
    if (command & END_OF_PACKET) {
      make_frames(ring, first);
      outgoing.ring = &ring, outgoing.descriptors = n + 1, outgoing.sent = 0;
      outgoing.reports_status = command & REPORT_STATUS;
      return true;
    }
  }
  if (!packet.empty())
    die_at(ring, "the tail is in the middle of a packet");
  return false;
}

bool Card::take_next_packet()
{
  for (size_t tries = may_transmit() ? enabled_tx.size() : 0; tries--;)
    if (take_packet(*enabled_tx[tx_turn++ % enabled_tx.size()]))
      return true;
  return false;
}

void Card::send(const Frame &frame)
{
  unsigned set = statistics_set(*outgoing.ring);

  reg(TPT)++, reg(TXDGPC)++, reg(QPTC, set, 0x40)++;
  count_bytes(QBTC + set * 8, frame.size());
  count_frame(true, frame);
  if (reg(HLREG0) & HLREG0_LOOPBACK)
    receive(frame.data(), frame.size(), true);
  else if (link_speed)
    wire->sendpkt((void *)frame.data(), frame.size());
}

// The rest of the descriptor is reserved after a write-back, so a driver finds nothing there.
void Card::write_back(Ring &ring, unsigned slot)
{
  Descriptor done = { 0, 0, DONE };

  dma_write(ring.address_of(slot), &done, sizeof(done));
}

void Card::report_batch(Ring &ring)
{
  ring.report_at = NEVER;
  if (!ring.unreported)
    return;
  for (; ring.unreported; ring.unreported--)
    write_back(ring, ring.after_head(ring.size() - ring.unreported));
  raise_queue(ring);
}

void Card::report_late_batches(Bit64u now)
{
  for (Ring *ring : enabled_tx) {
    if (ring->report_at > now)
      late_batches.ring_by(ring->report_at);
    else if (may_dma())
      report_batch(*ring);
  }
}

// With WTHRESH at 0, only RS gets a descriptor written back. Otherwise all are, once that many have
// gathered or the queue's EITR interval has passed. With no interval, the last few wait for ever.
void Card::finish_packet(Bit64u now)
{
  Ring &ring = *outgoing.ring;
  unsigned last = ring.after_head(outgoing.descriptors - 1);

  outgoing.ring = nullptr;
  ring.head() = ring.after_head(outgoing.descriptors);
  if (!wthresh(ring)) {
    if (outgoing.reports_status)
      write_back(ring, last), raise_queue(ring);
  } else if ((ring.unreported += outgoing.descriptors) >= wthresh(ring)) {
    report_batch(ring);
  } else if (int vector = vector_of(ring); vector >= 0 && interval_of(vector) && ring.report_at == NEVER) {
    ring.report_at = now + interval_of(vector);
    late_batches.ring_by(ring.report_at);
  }
}

// Each frame starts when the one before it ends, however late the emulator's timer is.
void Card::transmit(Bit64u now)
{
  if (!outgoing.ring)
    outgoing.frame_ends_at = now;
  for (;;) {
    if (outgoing.ring) {
      if (outgoing.frame_ends_at > now)
        return transmitter.ring_by(outgoing.frame_ends_at);
      // The packet stays in its ring, and goes out whole if the transmitter starts again.
      if (!may_transmit()) {
        outgoing.ring = nullptr;
        return;
      }
      send(outgoing.frames[outgoing.sent]);
      if (++outgoing.sent == outgoing.frames.size())
        finish_packet(now);
    }
    if (!outgoing.ring && !take_next_packet())
      return;
    outgoing.frame_ends_at += wire->line_time_ns(outgoing.frames[outgoing.sent].size());
  }
}

}
