// SPDX-License-Identifier: MIT
// What the X540's driver shares with its firmware: the NVM, the PHY, and their semaphores.

#include "x540.h"

namespace x540 {

namespace {

// Words of the NVM.
constexpr unsigned NVM_WORDS = 2048, LAN_POINTER = 0x09, CAPABILITIES = 0x2C, CHECKSUM = 0x3F, LAN_SECTION = 0x100;
constexpr Bit16u NVM_SUM = 0xBABA, NO_FCOE = 2;
constexpr Bit32u EERD_START = 1, EERD_DONE = 2;

constexpr Bit32u SYNC_PHY0 = 1 << 1, SYNC_FIRMWARE = 0x3F0, SYNC_TAKEN = 1u << 31;
constexpr Bit32u MSCA_START = 1 << 30, MSCA_CLAUSE_22 = 3 << 28;
enum { MDIO_ADDRESS, MDIO_WRITE, MDIO_READ_AND_STEP, MDIO_READ };
constexpr Bit32u MACC_FORCE_LINK = 1, LINKS_UP = 1 << 30 | 1 << 7;
constexpr Bit32u SPEED_100M = 1 << 28, SPEED_1G = 2 << 28, SPEED_10G = 3 << 28;

// A PHY register's ID is its clause 45 device, and then its address in 16 bits.
constexpr Bit32u PMA_CONTROL = 0x010000, PMA_STATUS = 0x010001, XS_CONTROL = 0x040000,
                 AN_CONTROL = 0x070000, AN_STATUS = 0x070001, ADVERTISE_100M = 0x070010,
                 ADVERTISE_10G = 0x070020, ADVERTISE_1G = 0x07C400, GLOBAL_CONTROL = 0x1E0000;
constexpr Bit16u PHY_RESET = 1 << 15, LOW_POWER = 1 << 11, AN_RESTART = 1 << 9;
constexpr Bit16u PHY_LINK_UP = 1 << 2, AN_COMPLETE = 1 << 5;

const std::map<Bit32u, Bit16u> PHY_CONTROLS = {
  { PMA_CONTROL, 0x2040 }, { XS_CONTROL, 0x2040 }, { GLOBAL_CONTROL, 0 }, { AN_CONTROL, 0x3000 },
  { ADVERTISE_100M, 0x1101 }, { ADVERTISE_1G, 0x8000 }, { ADVERTISE_10G, 0x1001 },
};
const std::map<Bit32u, Bit16u> PHY_FACTS = {
  { PMA_STATUS, 0 }, { AN_STATUS, 0 },
  // The ID, the speeds, the devices in the package, "present", and the media.
  { 0x010002, 0x0154 }, { 0x010003, 0x0200 }, { 0x010004, 0x0031 }, { 0x010005, 0x009A },
  { 0x010006, 0x4000 }, { 0x010008, 0x8000 }, { 0x01000B, 0x00A4 },
  // Counts of errors on the line.
  { 0x03E810, 0 }, { 0x03E811, 0 }, { 0x03E820, 0 }, { 0x03E821, 0 },
  // The link partner offers no flow control.
  { 0x070013, 0x1101 },
};

// A real 10GBASE-T link takes seconds.
constexpr Bit64u NEGOTIATION_TIME = 200 * MILLISECOND, MDIO_TIME = 20 * MICROSECOND;

}

void Card::power_on_firmware(const Bit8u *address)
{
  nvm.assign(CHECKSUM + 1, 0);
  nvm.resize(NVM_WORDS, 0xFFFF);
  nvm[CAPABILITIES] = NO_FCOE;
  nvm[LAN_POINTER] = LAN_SECTION;
  nvm[LAN_SECTION] = 3;
  memcpy(&nvm[LAN_SECTION + 1], address, 6);
  // The sum covers the first words and the sections that they point to, less their lengths.
  Bit16u sum = 0;
  for (unsigned i = 0; i < CHECKSUM; i++)
    sum += nvm[i];
  for (unsigned i = 1; i <= nvm[LAN_SECTION]; i++)
    sum += nvm[LAN_SECTION + i];
  nvm[CHECKSUM] = NVM_SUM - sum;

  phy = PHY_CONTROLS;
  phy.insert(PHY_FACTS.begin(), PHY_FACTS.end());
  negotiate();
}

void Card::load_address()
{
  reg(RAL) = Bit32u(nvm[LAN_SECTION + 2]) << 16 | nvm[LAN_SECTION + 1];
  reg(RAH) = RAH_VALID | nvm[LAN_SECTION + 3];
}

void Card::read_nvm(Bit32u command)
{
  unsigned word = command >> 2 & 0x3FFF;

  if (!(command & EERD_START))
    return;
  if (word >= NVM_WORDS)
    die("a read of word 0x%X, which is beyond the NVM", word);
  reg(EERD) = Bit32u(nvm[word]) << 16 | word << 2 | EERD_DONE;
}

void Card::write_semaphores(Bit32u value)
{
  value &= ~SYNC_FIRMWARE;
  if (value != reg(SWFW_SYNC) && !(reg(SWFW_SYNC) & SYNC_TAKEN))
    die("SWFW_SYNC was changed without its REGSMP semaphore");
  reg(SWFW_SYNC) = value;
}

void Card::check_mdio_is_idle()
{
  if (now() < mdio_ends_at)
    die("MSCA or MSRWD was used while an MDIO command was under way");
}

Bit16u &Card::phy_register(Bit32u id)
{
  auto found = phy.find(id);

  if (found == phy.end())
    die("an access to the unknown PHY register %X.%04X", id >> 16, id & 0xFFFF);
  return found->second;
}

void Card::run_mdio(Bit32u command)
{
  unsigned device = command >> 16 & 0x1F, port = command >> 21 & 0x1F, operation = command >> 26 & 3;
  Bit32u id = device << 16 | mdio_address[device];

  check_mdio_is_idle();
  reg(MSCA) = command;
  if (!(command & MSCA_START))
    return;
  if (!(reg(SWFW_SYNC) & SYNC_PHY0))
    die("an MDIO command without the PHY's semaphore in SWFW_SYNC");
  if (command & MSCA_CLAUSE_22)
    die("a clause 22 MDIO command; the PHY speaks clause 45");
  mdio_ends_at = now() + MDIO_TIME;

  if (port != 0) {
    // Nothing drives the bus.
    reg(MSRWD) |= 0xFFFF0000;
  } else if (operation == MDIO_ADDRESS) {
    mdio_address[device] = command;
  } else if (operation == MDIO_WRITE) {
    phy_uses[id].writes++;
    write_phy(id, reg(MSRWD));
  } else {
    phy_uses[id].reads++;
    reg(MSRWD) = Bit32u(phy_register(id)) << 16 | (reg(MSRWD) & 0xFFFF);
    mdio_address[device] += operation == MDIO_READ_AND_STEP;
  }
}

void Card::write_phy(Bit32u id, Bit16u value)
{
  Bit16u &stored = phy_register(id);
  bool is_control = (id & 0xFFFF) == 0;

  if (!PHY_CONTROLS.count(id))
    die("a write to the PHY register %X.%04X, which is read-only", id >> 16, id & 0xFFFF);
  Bit16u commands = is_control ? value & (PHY_RESET | AN_RESTART) : 0;
  bool changes_power = is_control && (value ^ stored) & LOW_POWER;
  stored = value & ~commands;
  if (commands || changes_power)
    negotiate();
}

void Card::negotiate()
{
  set_link(0);
  negotiation.cancel();
  if (!((phy[GLOBAL_CONTROL] | phy[PMA_CONTROL]) & LOW_POWER))
    negotiation.ring_by(now() + NEGOTIATION_TIME);
}

void Card::finish_negotiation(Bit64u)
{
  if (phy[ADVERTISE_10G] & 1 << 12)
    set_link(SPEED_10G);
  else if (phy[ADVERTISE_1G] & 1 << 15)
    set_link(SPEED_1G);
  else if (phy[ADVERTISE_100M] & 1 << 8)
    set_link(SPEED_100M);
}

void Card::set_link(Bit32u speed)
{
  if (speed == link_speed)
    return;
  link_speed = speed;
  phy[PMA_STATUS] = speed ? PHY_LINK_UP : 0;
  phy[AN_STATUS] = speed ? PHY_LINK_UP | AN_COMPLETE : 0;
  raise_other(CAUSE_LINK);
  wake_transmitter();
}

Bit32u Card::links()
{
  if (link_speed)
    return LINKS_UP | link_speed;
  return reg(MACC) & MACC_FORCE_LINK ? LINKS_UP | SPEED_10G : 0;
}

}
