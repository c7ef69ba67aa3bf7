// SPDX-License-Identifier: MIT
// The X540's register file: what each read and write sets off, resets, and statistics.

#include "x540.h"

namespace x540 {

const std::vector<Group> GROUPS = {
#define ONE(name, offset, ...) { #name, offset, 1, 4, __VA_ARGS__ },
#define ARRAY(name, ...) { #name, __VA_ARGS__ },
#include "x540_registers.def"
};

namespace {

constexpr Bit32u CTRL_LINK_RESET = 1 << 3, CTRL_RESET = 1 << 26;
constexpr Bit32u STATUS_LINK_UP = 1 << 7, STATUS_MASTER_ENABLED = 1 << 19;
constexpr Bit32u EEC_AUTO_READ_DONE = 1 << 9, RDRXCTL_DMA_READY = 1 << 3, FDIRCTRL_READY = 1 << 3;
constexpr Bit32u SWSM_TAKEN = 1, SWFW_SYNC_TAKEN = 1u << 31, MSCA_BUSY = 1 << 30;
constexpr Bit32u RTTDCS_ARBITER_OFF = 1 << 6;
constexpr Bit32u BAR_REGISTERS = 0x20000;
// From the start of a reset until its bit clears, and until the card has loaded its NVM.
constexpr Bit64u RESET_TIME = 500 * MICROSECOND, LOAD_TIME = 5 * MILLISECOND;

// Registers that a driver finds somewhere other than where the model keeps them.
const struct {
  Bit32u first, count, stride, kept_at, kept_stride;
} ALIASES[] = {
  { 0x01000, 0x400, 4, RDBAL, 4 },
  { 0x0D000, 0x400, 4, RDBAL + 0x1000, 4 },
  { 0x02100, 16, 4, SRRCTL, 0x40 },
  { 0x02200, 16, 4, DCA_RXCTRL, 0x40 },
  { 0x05400, 32, 4, RAL, 4 },
  { 0x05480, 16, 4, PSRTYPE, 4 },
  { 0x08680, 16, 4, QPTC, 0x40 },
  { 0x0EB00, 32, 4, RETA, 4 },
  { 0x0EB80, 10, 4, RSSRK, 4 },
  { 0x0EC80, 1, 4, MRQC, 4 },
};

struct Place {
  const Group *group;
  Bit32u kept_at;
};

// One for each 4 bytes of the BAR.
std::vector<Place> map_places()
{
  std::vector<Place> places(REGISTERS_END / 4);

  for (const Group &group : GROUPS)
    for (Bit32u i = 0, at = group.first; i < group.count; i++, at += group.stride)
      places[at / 4] = { &group, at };
  for (auto &alias : ALIASES)
    for (Bit32u i = 0; i < alias.count; i++)
      places[(alias.first + i * alias.stride) / 4] = places[(alias.kept_at + i * alias.kept_stride) / 4];
  places.resize(BAR_REGISTERS / 4);
  return places;
}

const std::vector<Place> PLACES = map_places();

}

void Card::power_on_registers()
{
  uses.resize(REGISTERS_END / 4);
  for (const Group &group : GROUPS)
    for (unsigned i = 0; i < group.count; i++)
      reg(group.first, i, group.stride) = group.initial;
}

// It leaves the PHY alone, and so the link.
void Card::reset_mac()
{
  for (const Group &group : GROUPS)
    for (unsigned i = 0; i < group.count && group.kind != KEPT; i++)
      reg(group.first, i, group.stride) = group.initial;
  reg(RXPBSIZE) = 384 << 10;
  reg(TXPBSIZE) = 160 << 10;
  load_address();
  reset_rings();
  outgoing.ring = nullptr;
  transmitter.cancel();
  buffered.clear(), buffered_bytes = 0;
  interrupts = {};
  set_intx(false);
}

void Card::write_ctrl(Bit32u value)
{
  if (!(value & (CTRL_RESET | CTRL_LINK_RESET))) {
    reg(CTRL) = value;
    return;
  }
  if (may_dma())
    die("a reset while DMA may be under way; set CTRL's master disable first, and wait for STATUS");
  reset_mac();
  reset_ends_at = now() + RESET_TIME, loaded_at = now() + LOAD_TIME;
  if (value & CTRL_LINK_RESET)
    negotiate();
}

// Also turns the driver's offset into the model's.
const Group &Card::group_at(Bit32u &offset, const char *verb)
{
  if (offset >= BAR_REGISTERS || !PLACES[offset / 4].group)
    die("a %s of the unknown register 0x%05X", verb, offset);
  const Place &place = PLACES[offset / 4];
  offset = place.kept_at;
  return *place.group;
}

Bit32u Card::read_register(Bit32u offset)
{
  const Group &group = group_at(offset, "read");
  Bit32u value = reg(offset) & group.readable;
  unsigned index = (offset - group.first) / group.stride;

  uses[offset / 4].reads++;
  if (group.kind == COUNTER)
    reg(offset) = 0;
  switch (group.first) {
  case CTRL:
    return value | (now() < reset_ends_at ? CTRL_RESET : 0);
  case STATUS:
    return (has_link() ? STATUS_LINK_UP : 0) | (reg(CTRL) & CTRL_MASTER_DISABLE ? 0 : STATUS_MASTER_ENABLED);
  case EEC:
    return value | (now() < loaded_at ? 0 : EEC_AUTO_READ_DONE);
  case RDRXCTL:
    return (value & ~RDRXCTL_DMA_READY) | (now() < loaded_at ? 0 : RDRXCTL_DMA_READY);
  case LINKS:
    return links();
  // Whoever reads one of these two semaphores as free has taken it.
  case SWSM:
    reg(SWSM) |= SWSM_TAKEN;
    return value;
  case SWFW_SYNC:
    reg(SWFW_SYNC) |= SWFW_SYNC_TAKEN;
    return value;
  case MSCA:
    return (value & ~MSCA_BUSY) | (now() < mdio_ends_at ? MSCA_BUSY : 0);
  case MSRWD:
    check_mdio_is_idle();
    return value;
  case RXDCTL:
    return now() < rx_rings[index].on_at ? value & ~QUEUE_ENABLE : value;
  case TXDCTL:
    return now() < tx_rings[index].on_at ? value & ~QUEUE_ENABLE : value;
  case EICR: case EICS: case EIMS: case EIMC: case EIAM:
  case EICS_EX: case EIMS_EX: case EIMC_EX: case EIAM_EX:
    return read_interrupt_register(offset);
  default:
    return value;
  }
}

void Card::write_register(Bit32u offset, Bit32u value)
{
  const Group &group = group_at(offset, "write");
  unsigned index = (offset - group.first) / group.stride;
  Bit32u &stored = reg(offset);

  uses[offset / 4].writes++;
  if (group.kind == READ_ONLY || group.kind == COUNTER)
    die("a write to %s, which is read-only", group.name);
  if (value & group.unmodelled)
    die("bits 0x%X of %s turn on something that is not modelled", value & group.unmodelled, group.name);
  if (now() < loaded_at && offset != SWSM && offset != SWFW_SYNC && offset != EIMC)
    die("a write to %s during a reset; wait for EEC's auto-read and RDRXCTL's DMA init", group.name);

  switch (group.first) {
  case TDT:
    write_tail(tx_rings[index], value);
    return wake_transmitter();
  case RDT:
    write_tail(rx_rings[index], value);
    return store_buffered();
  case TDBAL: case TDBAH: case TDLEN: case TDH:
    return write_ring_setting(tx_rings[index], group, stored, value);
  case RDBAL: case RDBAH: case RDLEN: case RDH:
    return write_ring_setting(rx_rings[index], group, stored, value);
  case EICR: case EICS: case EIMS: case EIMC: case EIAM: case EITR: case EITR_24:
  case EICS_EX: case EIMS_EX: case EIMC_EX: case EIAM_EX:
    return write_interrupt_register(offset, value);
  case STATUS:
    // It is read-only, and `ethtool -t` checks that a write leaves it alone.
    return;
  case EERD:
    return read_nvm(value);
  case SWFW_SYNC:
    return write_semaphores(value);
  case MSCA:
    return run_mdio(value);
  case TXDCTL:
    write_ring_control(tx_rings[index], value);
    break;
  case RXDCTL:
    write_ring_control(rx_rings[index], value);
    break;
  case CTRL:
    write_ctrl(value);
    break;
  case DMATXCTL:
    // Turning the transmitter on enables queue 0 too.
    if (value & ~stored & DMATXCTL_TE)
      write_ring_control(tx_rings[0], reg(TXDCTL) | QUEUE_ENABLE);
    stored = value;
    break;
  case MTQC:
    if (!(reg(RTTDCS) & RTTDCS_ARBITER_OFF))
      die("a write to MTQC while the arbiter runs; set RTTDCS.ARBDIS first");
    stored = value;
    break;
  case MSRWD:
    check_mdio_is_idle();
    stored = value;
    break;
  case FDIRCTRL:
    stored = value | FDIRCTRL_READY;
    break;
  default:
    stored = value;
  }
  // Any of these may have ended a reason to wait.
  wake_transmitter();
  store_buffered();
}

void Card::count_bytes(Bit32u low, unsigned bytes)
{
  if ((reg(low) += bytes) < bytes)
    reg(low, 1)++;
}

void Card::count_frame(bool sent, const Frame &frame)
{
  unsigned len = frame.size() + FCS;
  // The bins end at 64, 127, 255, 511 and 1023 bytes.
  unsigned bin = len <= 64 ? 0 : std::min(26 - __builtin_clz(len), 5);

  reg(sent ? GPTC : GPRC)++;
  count_bytes(sent ? GOTC : GORC, len);
  reg(sent ? PTC : PRC, bin)++;
  if (!memcmp(frame.data(), broadcast_macaddr, 6))
    reg(sent ? BPTC : BPRC)++;
  else if (frame[0] & 1)
    reg(sent ? MPTC : MPRC)++;
}

// Which of the 16 sets of queue counters counts this queue.
unsigned Card::statistics_set(const Ring &ring)
{
  return reg(ring.transmits ? TQSM : RQSMR, ring.queue / 4) >> ring.queue % 4 * 8 & 0xF;
}

}
