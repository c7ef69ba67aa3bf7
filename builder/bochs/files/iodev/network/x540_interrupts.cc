// SPDX-License-Identifier: MIT
// The X540's interrupt causes, their masks, their mapping to vectors, and moderation.

#include "x540.h"

namespace x540 {

namespace {

constexpr Bit32u GPIE_MULTIPLE_MSIX = 1 << 4, GPIE_KEEP_QUEUES_ON_READ = 1 << 5, GPIE_AUTO_MASK = 1 << 30;
constexpr Bit32u IVAR_VALID = 0x80, EITR_INTERVAL = 0xFF8, EITR_KEEP_COUNTER = 1u << 31;
// EICR and its kin show the first 16 queue vectors in their low half.
constexpr Bit32u LOW_QUEUES = 0xFFFF;
constexpr Bit64u EITR_UNIT_NS = 2048;

// Where the bits of a register with the suffix _EX are among the 64 vectors.
unsigned shift_of(Bit32u offset)
{
  return offset & 4 ? 32 : 0;
}

}

Bit32u Card::read_interrupt_register(Bit32u offset)
{
  auto &[raised, enabled, auto_masked, signalled, quiet_until, intx] = interrupts;
  Bit32u first = offset & ~4;
  const Causes &shown = first == EIAM || first == EIAM_EX ? auto_masked :
                        first == EICR || first == EICS || first == EICS_EX ? raised : enabled;
  Bit32u value = offset >= EICS_EX ? shown.queues >> shift_of(offset) : shown.others | (shown.queues & LOW_QUEUES);

  if (offset == EICR) {
    raised.others = 0;
    if (!(reg(GPIE) & GPIE_KEEP_QUEUES_ON_READ))
      raised.queues &= ~Bit64u(LOW_QUEUES);
    if (!(reg(GPIE) & GPIE_AUTO_MASK))
      enabled.queues &= ~auto_masked.queues, enabled.others &= ~auto_masked.others;
    update_interrupts(now());
  }
  return value;
}

void Card::write_interrupt_register(Bit32u offset, Bit32u value)
{
  auto &[raised, enabled, auto_masked, signalled, quiet_until, intx] = interrupts;
  auto bits_of = [offset](Bit32u word) {
    return offset >= EICS_EX ? Causes{ Bit64u(word) << shift_of(offset), 0 } : Causes{ word & LOW_QUEUES, word & ~LOW_QUEUES };
  };
  auto set = [&](Causes &it, Bit32u word) { it.queues |= bits_of(word).queues, it.others |= bits_of(word).others; };
  auto clear = [&](Causes &it, Bit32u word) { it.queues &= ~bits_of(word).queues, it.others &= ~bits_of(word).others; };

  switch (offset) {
  case EICR:
    clear(raised, value);
    break;
  case EICS: case EICS_EX: case EICS_EX + 4:
    set(raised, value);
    break;
  case EIMS: case EIMS_EX: case EIMS_EX + 4:
    set(enabled, value);
    break;
  case EIMC: case EIMC_EX: case EIMC_EX + 4:
    clear(enabled, value);
    break;
  case EIAM: case EIAM_EX: case EIAM_EX + 4:
    clear(auto_masked, ALL), set(auto_masked, value);
    break;
  default:
    unsigned vector = offset >= EITR_24 ? 24 + (offset - EITR_24) / 4 : (offset - EITR) / 4;

    reg(offset) = value;
    if (vector < VECTORS && !(value & EITR_KEEP_COUNTER))
      quiet_until[vector] = 0;
  }
  update_interrupts(now());
}

// Returns -1 if IVAR gives the queue none.
int Card::vector_of(const Ring &ring)
{
  Bit8u entry = reg(IVAR, ring.queue / 2) >> (ring.queue % 2 * 16 + ring.transmits * 8);

  return entry & IVAR_VALID ? int(entry % VECTORS) : -1;
}

// With a single interrupt, the first EITR moderates all causes.
Bit64u Card::interval_of(unsigned vector)
{
  if (!(reg(GPIE) & GPIE_MULTIPLE_MSIX))
    vector = 0;
  return ((vector < 24 ? reg(EITR, vector) : reg(EITR_24, vector - 24)) & EITR_INTERVAL) / 8 * EITR_UNIT_NS;
}

void Card::raise_queue(const Ring &ring)
{
  int vector = vector_of(ring);

  if (vector < 0 || interrupts.raised.queues >> vector & 1)
    return;
  interrupts.raised.queues |= 1ull << vector;
  update_interrupts(now());
}

void Card::raise_other(Bit32u causes)
{
  interrupts.raised.others |= causes;
  update_interrupts(now());
}

// Either starts the vector's next interval, or has us called again when this one ends.
bool Card::may_interrupt(unsigned vector, Bit64u now)
{
  Bit64u &quiet_until = interrupts.quiet_until[vector];

  if (now < quiet_until) {
    moderation.ring_by(quiet_until);
    return false;
  }
  quiet_until = now + interval_of(vector);
  return true;
}

// A cause sends one message, and no other until it has been cleared or masked.
void Card::signal_vectors(Bit64u now)
{
  auto &[raised, enabled, auto_masked, signalled, quiet_until, intx] = interrupts;
  Causes fresh = { raised.queues & enabled.queues & ~signalled.queues, raised.others & enabled.others & ~signalled.others };
  bool is_single = !(reg(GPIE) & GPIE_MULTIPLE_MSIX);
  Bit8u other = is_single ? IVAR_VALID : reg(IVAR_MISC) >> 8;
  Bit64u other_bit = fresh.others && other & IVAR_VALID ? 1ull << other % VECTORS : 0;

  for (Bit64u left = (is_single ? fresh.queues != 0 : fresh.queues) | other_bit; left; left &= left - 1) {
    unsigned vector = __builtin_ctzll(left);
    Bit64u bit = 1ull << vector;
    Causes sent = { is_single ? fresh.queues : fresh.queues & bit, bit == other_bit ? fresh.others : 0 };

    if (!may_interrupt(vector, now))
      continue;
    // EIAC has no bits for the vectors from 16 on, which always clear themselves.
    raised.queues &= ~(sent.queues & (reg(EIAC) | ~Bit64u(LOW_QUEUES)));
    raised.others &= ~(sent.others & reg(EIAC));
    if (reg(GPIE) & GPIE_AUTO_MASK)
      enabled.queues &= ~(sent.queues & auto_masked.queues), enabled.others &= ~(sent.others & auto_masked.others);
    signalled.queues |= sent.queues & raised.queues & enabled.queues;
    signalled.others |= sent.others & raised.others & enabled.others;
    send_message(vector);
  }
}

void Card::update_interrupts(Bit64u now)
{
  auto &[raised, enabled, auto_masked, signalled, quiet_until, intx] = interrupts;
  Causes active = { raised.queues & enabled.queues, raised.others & enabled.others };

  signalled.queues &= active.queues, signalled.others &= active.others;
  if (has_msix())
    signal_vectors(now);
  intx = !has_msix() && (active.queues & LOW_QUEUES || active.others) && (intx || may_interrupt(0, now));
  set_intx(intx);
}

}
