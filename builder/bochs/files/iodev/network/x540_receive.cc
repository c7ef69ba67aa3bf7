// SPDX-License-Identifier: MIT
// The X540's receiver: its filters, its packet buffer, and the storing of frames in a queue.

#include "x540.h"

namespace x540 {

namespace {

constexpr Bit32u FCTRL_ALL_MULTICAST = 1 << 8, FCTRL_ALL_UNICAST = 1 << 9, FCTRL_BROADCAST = 1 << 10;
constexpr Bit32u MCSTCTRL_FILTER = 1 << 2, VLNCTRL_FILTER = 1 << 30;
constexpr Bit32u HLREG0_STRIP_FCS = 1 << 1, HLREG0_JUMBO = 1 << 2, RDRXCTL_STRIP_FCS = 1 << 1;
constexpr Bit32u RXDCTL_LIMIT = 0x3FFF, RXDCTL_HAS_LIMIT = 1 << 15, RXDCTL_STRIP_VLAN = 1 << 30;
constexpr Bit32u SRRCTL_KILOBYTES = 0x1F, SRRCTL_TYPE = 7 << 25, SRRCTL_ONE_BUFFER = 1 << 25, SRRCTL_DROP = 1 << 28;
constexpr Bit32u DONE = 1, END_OF_PACKET = 2, HAD_VLAN = 8;
constexpr unsigned LONGEST_STANDARD_FRAME = 1518, ADDRESSES = 128;

void append_fcs(Frame &frame)
{
  Bit32u crc = ALL;

  for (Bit8u byte : frame) {
    crc ^= byte;
    for (int bit = 0; bit < 8; bit++)
      crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
  }
  for (unsigned i = 0; i < FCS; i++)
    frame.push_back(~crc >> i * 8);
}

}

bool Card::is_receiving()
{
  return reg(RXCTRL) & RXCTRL_RXEN && !(reg(SECRXCTRL) & SECURITY_PATH_OFF);
}

// The wire waits while this is false.
bool Card::has_room()
{
  if (!is_receiving())
    return true;
  for (Ring *ring : enabled_rx)
    if (!ring->owned())
      return false;
  return buffered.empty();
}

bool Card::passes_filters(const Frame &frame)
{
  Bit32u low = frame[0] | frame[1] << 8 | frame[2] << 16 | Bit32u(frame[3]) << 24, high = frame[4] | frame[5] << 8;
  auto table_has = [this](Bit32u table, unsigned bit) { return reg(table, bit / 32) >> bit % 32 & 1; };

  if (reg(VLNCTRL) & VLNCTRL_FILTER && get_net2(&frame[12]) == (reg(VLNCTRL) & 0xFFFF) &&
      !table_has(VFTA, get_net2(&frame[14]) & 0xFFF))
    return false;
  if (reg(FCTRL) & (frame[0] & 1 ? FCTRL_ALL_MULTICAST : FCTRL_ALL_UNICAST))
    return true;
  if (low == ALL && high == 0xFFFF)
    return reg(FCTRL) & FCTRL_BROADCAST;
  for (unsigned i = 0; i < ADDRESSES; i++)
    if (reg(RAL, i, 8) == low && (reg(RAH, i, 8) & (RAH_VALID | 0xFFFF)) == (RAH_VALID | high))
      return true;
  // MCSTCTRL chooses which 12 bits of the address index the table.
  static const unsigned SHIFTS[] = { 4, 3, 2, 0 };
  return frame[0] & 1 && reg(MCSTCTRL) & MCSTCTRL_FILTER && table_has(MTA, high >> SHIFTS[reg(MCSTCTRL) & 3] & 0xFFF);
}

void Card::receive(const Bit8u *bytes, unsigned len, bool is_looped)
{
  Frame &frame = incoming.bytes;
  bool strips_fcs = reg(HLREG0) & HLREG0_STRIP_FCS;

  if (!is_receiving() || (!is_looped && (!link_speed || reg(HLREG0) & HLREG0_LOOPBACK)))
    return;
  // Linux's loopback test leaves RDRXCTL as it is after a reset.
  if (!is_looped && strips_fcs != bool(reg(RDRXCTL) & RDRXCTL_STRIP_FCS))
    die("HLREG0.RXCRCSTRP and RDRXCTL.CRCSTRIP differ while the receiver is on");
  reg(TPR)++;
  count_bytes(TOR, len + FCS);
  if (len < SHORTEST_FRAME) {
    reg(RUC)++;
    return;
  }
  frame.assign(bytes, bytes + len);
  if (!passes_filters(frame))
    return;
  bool is_tagged = get_net2(&frame[12]) == (reg(VLNCTRL) & 0xFFFF);
  if (len + FCS - (is_tagged ? 4 : 0) > (reg(HLREG0) & HLREG0_JUMBO ? reg(MAXFRS) >> 16 : LONGEST_STANDARD_FRAME)) {
    reg(ROC)++;
    return;
  }
  count_frame(false, frame);

  incoming.queue = incoming.type = incoming.hash = incoming.status = incoming.vlan = 0;
  inspect(incoming);
  Bit32u control = rx_rings[incoming.queue].control();
  if (control & RXDCTL_HAS_LIMIT && len + FCS > (control & RXDCTL_LIMIT)) {
    reg(ROC)++;
    return;
  }
  if (is_tagged && control & RXDCTL_STRIP_VLAN) {
    incoming.status |= HAD_VLAN, incoming.vlan = get_net2(&frame[14]);
    frame.erase(frame.begin() + 12, frame.begin() + 16);
  } else if (!strips_fcs) {
    append_fcs(frame);
  }

  if (buffered.empty() && store(incoming))
    return;
  if (buffered_bytes + frame.size() > reg(RXPBSIZE)) {
    reg(RXMPC)++;
    return raise_other(CAUSE_MISSED);
  }
  buffered_bytes += frame.size();
  buffered.push_back(incoming);
}

// Returns false if the frame must wait in the packet buffer.
bool Card::store(const Arrival &arrival)
{
  Ring &ring = rx_rings[arrival.queue];
  Bit32u settings = reg(SRRCTL, ring.queue, 0x40);
  unsigned buffer = (settings & SRRCTL_KILOBYTES) << 10, len = arrival.bytes.size(), set = statistics_set(ring);

  if (!may_dma())
    return false;
  if (ring.is_enabled() && (settings & SRRCTL_TYPE) != SRRCTL_ONE_BUFFER)
    die_at(ring, "SRRCTL asks for legacy descriptors or header splitting, which are not modelled");
  if (ring.is_enabled() && (!buffer || buffer > 16 << 10))
    die_at(ring, "SRRCTL gives buffers of %u bytes", buffer);
  if (!ring.is_enabled() || ring.owned() * buffer < len) {
    if (ring.is_enabled() && !(settings & SRRCTL_DROP))
      return false;
    reg(QPRDC, set, 0x40)++;
    return true;
  }

  for (unsigned done = 0; done < len; done += buffer) {
    unsigned part = std::min(buffer, len - done);
    // Only a frame's last descriptor says anything about it.
    Descriptor result = { 0, DONE, part };

    if (done + part == len)
      result = { Bit64u(arrival.hash) << 32 | arrival.type, DONE | END_OF_PACKET | arrival.status, arrival.vlan << 16 | part };
    dma_write(fetch(ring, ring.head()).address, &arrival.bytes[done], part);
    dma_write(ring.address_of(ring.head()), &result, sizeof(result));
    ring.head() = ring.after_head(1);
  }
  reg(QPRC, set, 0x40)++;
  count_bytes(QBRC_L + set * 0x40, len);
  raise_queue(ring);
  return true;
}

void Card::store_buffered()
{
  for (; !buffered.empty() && store(buffered.front()); buffered.pop_front())
    buffered_bytes -= buffered.front().bytes.size();
}

}
