// SPDX-License-Identifier: MIT
// One port of an Intel X540. It exists to check drivers, so it ends the machine with a message
// where a real card would misbehave in silence. pvio's docs/x540-model.md says what it leaves out.

#pragma once

#include "iodev.h"
#include "pci.h"
#include "netmod.h"

#include <deque>
#include <map>
#include <string>
#include <vector>

namespace x540 {

using Frame = std::vector<Bit8u>;

constexpr unsigned QUEUES = 128, VECTORS = 64, FCS = 4, SHORTEST_FRAME = 60;
constexpr Bit32u ALL = ~0u;
constexpr Bit64u NEVER = ~0ull, MICROSECOND = 1000, MILLISECOND = 1000000;

// Register bits that more than one file needs.
constexpr Bit32u CTRL_MASTER_DISABLE = 1 << 2, HLREG0_LOOPBACK = 1 << 15;
constexpr Bit32u QUEUE_ENABLE = 1 << 25, SWFLSH = 1 << 26;
constexpr Bit32u RXCTRL_RXEN = 1, DMATXCTL_TE = 1, SECURITY_PATH_OFF = 1 << 1, RAH_VALID = 1u << 31;
constexpr Bit32u CAUSE_MISSED = 1 << 17, CAUSE_LINK = 1 << 20;

// Where each register, or the first of an array, is in `Card::registers`.
enum : Bit32u {
#define ONE(name, offset, ...) name = offset,
#define ARRAY(name, offset, ...) name = offset,
#include "x540_registers.def"
#undef ONE
#undef ARRAY
  REGISTERS_END = 0x22000
};

enum Kind {
  PLAIN,
  KEPT, // A reset leaves it alone.
  READ_ONLY,
  COUNTER, // A read clears it.
};

// A register, or an array of like registers.
struct Group {
  const char *name;
  Bit32u first, count, stride;
  Kind kind = PLAIN;
  Bit32u initial = 0, readable = ALL, unmodelled = 0;
};

extern const std::vector<Group> GROUPS;

struct Descriptor {
  Bit64u address;
  Bit32u low, high;
};

// What a context descriptor says about the packets that follow it.
struct Context {
  bool is_loaded, is_ipv4;
  unsigned mac_len, ip_len, l4_len, l4_type, mss, vlan;
};

struct Ring {
  bool transmits;
  unsigned queue;
  // Its registers. Transmit and receive queues lay them out alike.
  Bit32u *registers;
  // When it starts to work, after the driver has enabled it.
  Bit64u on_at = NEVER;
  // Each descriptor as it was when the driver handed it over.
  std::vector<Descriptor> handed_over;

  // For transmitting: the contexts, and the descriptors that wait for WTHRESH.
  Context contexts[2] = {};
  unsigned unreported = 0;
  Bit64u report_at = NEVER;

  Bit64u base() const { return Bit64u(registers[1]) << 32 | registers[0]; }
  Bit32u bytes() const { return registers[2]; }
  Bit32u &head() const { return registers[4]; }
  Bit32u &tail() const { return registers[6]; }
  Bit32u &control() const { return registers[10]; }
  unsigned size() const { return bytes() / sizeof(Descriptor); }
  bool is_enabled() const { return on_at != NEVER; }
  // How many descriptors the card owns.
  unsigned owned() const { return tail() >= head() ? tail() - head() : tail() + size() - head(); }
  unsigned after_head(unsigned n) const { return (head() + n) % size(); }
  Bit64u address_of(unsigned slot) const { return base() + slot * sizeof(Descriptor); }
};

// A frame that has passed the filters, with what its descriptor will say.
struct Arrival {
  Frame bytes;
  unsigned queue;
  Bit32u type, hash, status, vlan;
};

// The sum of RFC 1071, folded to 16 bits and not complemented.
Bit16u ones_sum(const Bit8u *bytes, size_t len, Bit32u start = 0);

inline Bit64u now() { return bx_pc_system.time_nsec(); }

class Card;

// Calls a method of the card at a time of the emulator's.
class Alarm {
public:
  void init(Card *card, void (Card::*handler)(Bit64u now));
  // Has no effect if it is set for an earlier time.
  void ring_by(Bit64u time);
  void cancel();

private:
  Card *card;
  void (Card::*handler)(Bit64u);
  int timer;
  Bit64u due = NEVER;
};

class Card : public bx_pci_device_c {
public:
  Card(unsigned number, bx_list_c *options);
  void reset(unsigned type) override;
  void pci_write_handler(Bit8u address, Bit32u value, unsigned len) override;

private:
  // x540_pci.cc
  [[noreturn]] void die(const char *format, ...) __attribute__((format(printf, 2, 3)));
  template <bool writes> static bool access(bx_phy_address address, unsigned len, void *data, void *card);
  void write_config(unsigned address, Bit8u value);
  bool is_bus_master() const;
  bool may_dma() { return is_bus_master() && !(reg(CTRL) & CTRL_MASTER_DISABLE); }
  void check_dma(Bit64u address, unsigned len);
  void dma_read(Bit64u address, void *to, unsigned len);
  void dma_write(Bit64u address, const void *from, unsigned len);
  bool has_msix() const;
  void send_message(unsigned vector);
  void send_pending_messages();
  void set_intx(bool level);

  unsigned number;
  Bit8u devfunc = 0;
  eth_pktmover_c *wire;
  Bit32u msix_table[VECTORS][4];
  Bit64u msix_pending;
  bool intx_pin = false;

  // x540_registers.cc
  Bit32u &reg(Bit32u first, unsigned index = 0, unsigned stride = 4) { return registers[(first + index * stride) / 4]; }
  void power_on_registers();
  void reset_mac();
  void write_ctrl(Bit32u value);
  const Group &group_at(Bit32u &offset, const char *verb);
  Bit32u read_register(Bit32u offset);
  void write_register(Bit32u offset, Bit32u value);
  void count_bytes(Bit32u low, unsigned bytes);
  void count_frame(bool sent, const Frame &frame);
  unsigned statistics_set(const Ring &ring);

  Bit32u registers[REGISTERS_END / 4];
  Bit64u reset_ends_at = 0, loaded_at = 0;

  // x540_firmware.cc
  void power_on_firmware(const Bit8u *address);
  void load_address();
  void read_nvm(Bit32u command);
  void write_semaphores(Bit32u value);
  void check_mdio_is_idle();
  void run_mdio(Bit32u command);
  Bit16u &phy_register(Bit32u id);
  void write_phy(Bit32u id, Bit16u value);
  void negotiate();
  void finish_negotiation(Bit64u now);
  void set_link(Bit32u speed);
  Bit32u links();
  bool has_link() { return links() != 0; }

  std::vector<Bit16u> nvm;
  std::map<Bit32u, Bit16u> phy;
  Bit16u mdio_address[32] = {};
  Bit64u mdio_ends_at = 0;
  Bit32u link_speed = 0;
  Alarm negotiation;

  // x540_interrupts.cc
  Bit32u read_interrupt_register(Bit32u offset);
  void write_interrupt_register(Bit32u offset, Bit32u value);
  int vector_of(const Ring &ring);
  Bit64u interval_of(unsigned vector);
  void raise_queue(const Ring &ring);
  void raise_other(Bit32u causes);
  bool may_interrupt(unsigned vector, Bit64u now);
  void signal_vectors(Bit64u now);
  void update_interrupts(Bit64u now);

  // A bit for each queue vector, and EICR's other causes where EICR has them.
  struct Causes {
    Bit64u queues;
    Bit32u others;
  };
  struct {
    Causes raised, enabled, auto_masked, signalled;
    Bit64u quiet_until[VECTORS];
    bool intx;
  } interrupts = {};
  Alarm moderation;

  // x540_rings.cc
  [[noreturn]] void die_at(const Ring &ring, const char *format, ...) __attribute__((format(printf, 3, 4)));
  void reset_rings();
  void check_ring(const Ring &ring);
  void write_ring_setting(Ring &ring, const Group &group, Bit32u &setting, Bit32u value);
  void write_ring_control(Ring &ring, Bit32u value);
  void write_tail(Ring &ring, Bit32u value);
  Descriptor fetch(Ring &ring, unsigned slot);

  Ring tx_rings[QUEUES], rx_rings[QUEUES];
  std::vector<Ring *> enabled_tx, enabled_rx;

  // x540_transmit.cc
  bool may_transmit();
  void wake_transmitter();
  void load_context(Ring &ring, const Descriptor &descriptor);
  bool take_packet(Ring &ring);
  bool take_next_packet();
  void send(const Frame &frame);
  void finish_packet(Bit64u now);
  void write_back(Ring &ring, unsigned slot);
  void report_batch(Ring &ring);
  void report_late_batches(Bit64u now);
  void transmit(Bit64u now);

  // The packet that is going out. It is several frames if it was segmented.
  struct {
    Ring *ring;
    unsigned descriptors, buffers, sent;
    bool reports_status;
    std::vector<Frame> frames;
    Bit64u frame_ends_at;
  } outgoing = {};
  Frame packet;
  unsigned tx_turn = 0;
  Alarm transmitter, late_batches;

  // x540_offloads.cc
  void make_frames(const Ring &ring, const Descriptor &first);
  void segment(const Ring &ring, const Context &context, const Descriptor &first);
  void inspect(Arrival &arrival);

  // x540_receive.cc
  bool is_receiving();
  bool has_room();
  bool passes_filters(const Frame &frame);
  void receive(const Bit8u *bytes, unsigned len, bool is_looped);
  bool store(const Arrival &arrival);
  void store_buffered();

  // The packet buffer, where frames wait for descriptors.
  std::deque<Arrival> buffered;
  size_t buffered_bytes = 0;
  Arrival incoming;

  // x540_trace.cc
  void mark_trace(Bit8u label);

  struct Uses {
    Bit64u reads, writes;
  };
  std::vector<Uses> uses;
  std::map<Bit32u, Uses> phy_uses;
  Bit8u trace_label = 0;
};

}
