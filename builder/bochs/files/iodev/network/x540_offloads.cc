// SPDX-License-Identifier: MIT
// The X540's work on the contents of frames. In sending, it parses nothing and goes by the
// context's offsets, so a wrong offset or seed gives a wrong frame, as on a real card.

#include "x540.h"

namespace x540 {

namespace {

// The third and fourth words of a packet's first data descriptor.
constexpr Bit32u INSERT_FCS = 1 << 25, INSERT_VLAN = 1 << 30, SEGMENT = 1u << 31;
constexpr Bit32u UNMODELLED_COMMANDS = 0xF << 16 | 1 << 26 | 1 << 28, UNMODELLED_OPTIONS = 0xF << 10 | 3 << 5 | 0xF;
constexpr Bit32u CHECK_CONTEXT = 1 << 7, SUM_IP = 1 << 8, SUM_L4 = 1 << 9;
constexpr unsigned PAYLEN_SHIFT = 14;
enum { L4_UDP, L4_TCP };

constexpr Bit32u HLREG0_ADD_FCS = 1, HLREG0_PAD = 1 << 10;
constexpr unsigned SHORTEST_PACKET = 17, LONGEST_FRAME = 15872, MOST_BUFFERS = 40;

// A receive descriptor's packet type and status.
constexpr Bit32u IS_IPV4 = 0x10, HAS_IPV4_OPTIONS = 0x20, IS_IPV6 = 0x40, IS_TCP = 0x100, IS_UDP = 0x200;
constexpr Bit32u UDP_CHECKED = 0x10, L4_CHECKED = 0x20, IP_CHECKED = 0x40, L4_WRONG = 1 << 30, IP_WRONG = 1u << 31;
constexpr Bit32u MRQC_RSS = 1, RXCSUM_SHOW_HASH = 1 << 13;
constexpr unsigned TCP = 6, UDP = 17;

// The first that fits a frame, and whose bit MRQC has, gives the hash.
const struct {
  Bit32u packet_type, mrqc_bit, rss_type;
} HASHES[] = {
  { IS_IPV4 | IS_TCP, 1 << 16, 1 }, { IS_IPV4 | IS_UDP, 1 << 22, 7 }, { IS_IPV4, 1 << 17, 2 },
  { IS_IPV6 | IS_TCP, 1 << 21, 3 }, { IS_IPV6 | IS_UDP, 1 << 23, 8 }, { IS_IPV6, 1 << 20, 5 },
};

// Whatever the driver left in a checksum's field is summed too.
void insert_checksums(Frame &frame, const Context &context, Bit32u options, unsigned added_length)
{
  Bit8u *ip = &frame[context.mac_len], *l4 = ip + context.ip_len;

  if (options & SUM_IP)
    put_net2(ip + 10, ~ones_sum(ip, context.ip_len));
  if (options & SUM_L4) {
    Bit16u sum = ~ones_sum(l4, frame.data() + frame.size() - l4, added_length);

    if (context.l4_type == L4_TCP)
      put_net2(l4 + 16, sum);
    else
      put_net2(l4 + 6, sum ? sum : 0xFFFF);
  }
}

Bit32u toeplitz(const Bit8u *key, const Bit8u *input, unsigned len)
{
  Bit32u hash = 0;
  Bit64u window = get_net4(key);

  for (unsigned i = 0; i < len; i++) {
    window = window << 8 | key[i + 4];
    for (unsigned bit = 0; bit < 8; bit++)
      hash ^= input[i] << bit & 0x80 ? window >> (8 - bit) : 0;
  }
  return hash;
}

}

Bit16u ones_sum(const Bit8u *bytes, size_t len, Bit32u start)
{
  Bit64u sum = start;

  for (size_t i = 0; i + 1 < len; i += 2)
    sum += get_net2(bytes + i);
  if (len % 2)
    sum += bytes[len - 1] << 8;
  while (sum >> 16)
    sum = (sum & 0xFFFF) + (sum >> 16);
  return sum;
}

void Card::segment(const Ring &ring, const Context &context, const Descriptor &first)
{
  unsigned l4_at = context.mac_len + context.ip_len, headers = l4_at + context.l4_len;
  unsigned payload = first.high >> PAYLEN_SHIFT;

  if (!(first.high & SUM_L4) || (context.is_ipv4 && !(first.high & SUM_IP)))
    die_at(ring, "segmentation needs TXSM, and for IPv4 IXSM too");
  if (!context.mss || context.l4_len < (context.l4_type == L4_TCP ? 20 : 8))
    die_at(ring, "segmentation with an MSS of %u and an L4LEN of %u", context.mss, context.l4_len);
  if (!payload || headers + payload != packet.size())
    die_at(ring, "PAYLEN is %u, for %zu bytes of which %u are headers", payload, packet.size(), headers);

  outgoing.frames.resize((payload + context.mss - 1) / context.mss);
  for (unsigned n = 0, done = 0; done < payload; n++, done += context.mss) {
    unsigned len = std::min(context.mss, payload - done);
    Frame &frame = outgoing.frames[n];

    frame.assign(packet.begin(), packet.begin() + headers);
    frame.insert(frame.end(), packet.begin() + headers + done, packet.begin() + headers + done + len);
    Bit8u *ip = &frame[context.mac_len], *l4 = &frame[l4_at];
    if (context.is_ipv4) {
      put_net2(ip + 2, frame.size() - context.mac_len);
      put_net2(ip + 4, get_net2(ip + 4) + n);
    } else {
      put_net2(ip + 4, frame.size() - context.mac_len - 40);
    }
    if (context.l4_type == L4_TCP) {
      Bit32u flags = done + len == payload ? reg(DTXTCPFLGH) : reg(DTXTCPFLGL) >> (n ? 16 : 0);

      put_net4(l4 + 4, get_net4(l4 + 4) + done);
      put_net2(l4 + 12, get_net2(l4 + 12) & (flags | 0xF000));
    } else {
      put_net2(l4 + 4, frame.size() - l4_at);
    }
    // The driver's seed leaves out the length, which the card adds for each segment.
    insert_checksums(frame, context, first.high, frame.size() - l4_at);
  }
}

// Turns `packet` into `outgoing.frames`.
void Card::make_frames(const Ring &ring, const Descriptor &first)
{
  const Context &context = ring.contexts[first.high >> 4 & 1];
  Bit32u command = first.low, options = first.high;

  if (command & UNMODELLED_COMMANDS || options & UNMODELLED_OPTIONS)
    die_at(ring, "a descriptor has reserved or unmodelled bits: 0x%08X 0x%08X", command, options);
  if (!(command & INSERT_FCS) || !(reg(HLREG0) & HLREG0_ADD_FCS))
    die_at(ring, "a frame would leave with no FCS; set IFCS and HLREG0.TXCRCEN");
  if ((command & (SEGMENT | INSERT_VLAN) || options & (CHECK_CONTEXT | SUM_IP | SUM_L4)) && !context.is_loaded)
    die_at(ring, "a packet uses a context that was never loaded");
  if (options & SUM_IP && !context.is_ipv4)
    die_at(ring, "IXSM with a context that is not for IPv4");
  if (options & SUM_L4 && context.l4_type > L4_TCP)
    die_at(ring, "the L4 type %u is not modelled", context.l4_type);
  if (options & (SUM_IP | SUM_L4)) {
    unsigned l4_len = !(options & SUM_L4) ? 0 : context.l4_type == L4_TCP ? 20 : 8;

    if (context.mac_len < 14 || context.ip_len < 20 || context.mac_len + context.ip_len + l4_len > packet.size())
      die_at(ring, "MACLEN is %u and IPLEN %u, in a packet of %zu bytes", context.mac_len, context.ip_len, packet.size());
  }

  if (command & SEGMENT) {
    segment(ring, context, first);
  } else {
    if (options >> PAYLEN_SHIFT != packet.size() || packet.size() < SHORTEST_PACKET)
      die_at(ring, "PAYLEN is %u for a packet of %zu bytes; both must be the same, and 17 or more",
             options >> PAYLEN_SHIFT, packet.size());
    if (outgoing.buffers > MOST_BUFFERS)
      die_at(ring, "a frame has %u buffers, and may have %u", outgoing.buffers, MOST_BUFFERS);
    outgoing.frames.resize(1);
    outgoing.frames[0].swap(packet);
    if (options & (SUM_IP | SUM_L4))
      insert_checksums(outgoing.frames[0], context, options, 0);
  }

  for (Frame &frame : outgoing.frames) {
    if (command & INSERT_VLAN) {
      frame.insert(frame.begin() + 12, 4, 0);
      put_net4(&frame[12], (reg(DMATXCTL) & 0xFFFF0000) | context.vlan);
    }
    if (frame.size() > LONGEST_FRAME)
      die_at(ring, "a frame of %zu bytes is longer than the card can send", frame.size());
    if (frame.size() < SHORTEST_FRAME && reg(HLREG0) & HLREG0_PAD)
      frame.resize(SHORTEST_FRAME);
  }
}

// Finds a received frame's type, checks its checksums, and picks its queue.
void Card::inspect(Arrival &arrival)
{
  const Frame &frame = arrival.bytes;
  unsigned ip_at = get_net2(&frame[12]) == (reg(VLNCTRL) & 0xFFFF) ? 18 : 14;
  const Bit8u *ip = &frame[ip_at], *addresses;
  unsigned ether_type = get_net2(ip - 2), room = frame.size() - ip_at, ip_len, total, protocol, addresses_len;

  if (ether_type == 0x0800 && ip[0] >> 4 == 4) {
    ip_len = (ip[0] & 0xF) * 4, total = get_net2(ip + 2), addresses = ip + 12, addresses_len = 8;
    if (ip_len < 20 || ip_len > room)
      return;
    bool is_fragment = get_net2(ip + 6) & 0x3FFF;
    protocol = is_fragment ? 0 : ip[9];
    arrival.type = IS_IPV4 | (ip_len > 20 ? HAS_IPV4_OPTIONS : 0);
    arrival.status |= IP_CHECKED | (ones_sum(ip, ip_len) == 0xFFFF ? 0 : IP_WRONG);
  } else if (ether_type == 0x86DD && ip[0] >> 4 == 6) {
    ip_len = 40, total = 40 + get_net2(ip + 4), addresses = ip + 8, addresses_len = 32;
    protocol = ip[6];
    arrival.type = IS_IPV6;
  } else {
    return;
  }

  const Bit8u *l4 = ip + ip_len;
  Bit8u flow[36];
  memcpy(flow, addresses, addresses_len);
  if ((protocol == TCP || protocol == UDP) && total <= room && total >= ip_len + (protocol == TCP ? 20 : 8)) {
    unsigned len = total - ip_len;

    arrival.type |= protocol == TCP ? IS_TCP : IS_UDP;
    memcpy(flow + addresses_len, l4, 4);
    if (protocol == TCP || get_net2(l4 + 6)) {
      bool is_right = ones_sum(l4, len, ones_sum(addresses, addresses_len, protocol + len)) == 0xFFFF;

      arrival.status |= L4_CHECKED | (protocol == UDP ? UDP_CHECKED : 0) | (is_right ? 0 : L4_WRONG);
    }
  }
  if (arrival.status & (IP_WRONG | L4_WRONG))
    reg(XEC)++;

  for (auto &kind : HASHES) {
    if (!(reg(MRQC) & MRQC_RSS) || !(reg(MRQC) & kind.mrqc_bit) || ~arrival.type & kind.packet_type)
      continue;
    unsigned ports_len = kind.packet_type & (IS_TCP | IS_UDP) ? 4 : 0;
    Bit32u hash = toeplitz((const Bit8u *)&reg(RSSRK), flow, addresses_len + ports_len);

    arrival.type |= kind.rss_type;
    arrival.hash = reg(RXCSUM) & RXCSUM_SHOW_HASH ? hash : 0;
    arrival.queue = ((const Bit8u *)&reg(RETA))[hash % 128] & 0xF;
    break;
  }
}

}
