// SPDX-License-Identifier: MIT
// The X540 as a device of Bochs and of the PCI bus: its line in bochsrc, its configuration space,
// its two BARs, DMA, and the delivery of interrupts.

#include "x540.h"
#include "ioapic.h"

namespace x540 {

namespace {

constexpr Bit32u REGISTER_BAR = 0, MSIX_BAR = 4, MSIX_PBA = 0x2000;

// Offsets in the configuration space. TRACE_MARK is the model's own: see x540_trace.cc.
constexpr unsigned COMMAND = 0x04, PCI_STATUS = 0x06, POWER = 0x40, POWER_STATE = POWER + 4,
                   MSIX = 0x70, MSIX_CONTROL = MSIX + 3, EXPRESS = 0xA0, TRACE_MARK = 0xFC;
constexpr Bit8u MEMORY_ENABLE = 2, BUS_MASTER = 4, INTX_DISABLE = 4, INTX_STATUS = 8, D3 = 3,
                MSIX_ENABLE = 0x80, MSIX_MASK_ALL = 0x40, FUNCTION_RESET = 0x80;

const struct {
  unsigned offset;
  Bit32u initial, writable;
} CONFIG[] = {
  { COMMAND, 0x00100000, 0x0546 },
  { 0x0C, 0, 0xFF },
  { 0x2C, 0x00018086, 0 },
  { 0x34, POWER, 0 },
  { POWER, 0x00230001 | MSIX << 8, 0 },
  { POWER_STATE, 0, D3 },
  { MSIX, (VECTORS - 1) << 16 | EXPRESS << 8 | 0x11, 0xC0000000 },
  { MSIX + 4, MSIX_BAR, 0 },
  { MSIX + 8, MSIX_PBA | MSIX_BAR, 0 },
  // An endpoint that has a function-level reset, on eight lanes of 5 GT/s.
  { EXPRESS, 0x00020010, 0 },
  { EXPRESS + 0x04, 0x10008CC2, 0 },
  { EXPRESS + 0x08, 0x00002810, 0x7FFF },
  { EXPRESS + 0x0C, 0x00000082, 0 },
  { EXPRESS + 0x10, 0x10820000, 0x00CB },
  { EXPRESS + 0x24, 0x0000001F, 0 },
  { EXPRESS + 0x28, 0, 0x001F },
};

}

void Alarm::init(Card *owner, void (Card::*method)(Bit64u))
{
  auto ring = [](void *self) {
    Alarm &alarm = *(Alarm *)self;
    // Bochs rounds down to a whole instruction.
    Bit64u time = std::max(alarm.due, now());

    // Cancelled by another timer of the same instant.
    if (alarm.due == NEVER)
      return;
    alarm.due = NEVER;
    (alarm.card->*alarm.handler)(time);
  };

  card = owner, handler = method;
  timer = DEV_register_timer(this, ring, 1, false, false, "x540");
}

void Alarm::ring_by(Bit64u time)
{
  if (time >= due)
    return;
  Bit64u start = now();
  due = time;
  bx_pc_system.activate_timer_nsec(timer, time > start ? time - start : 1, false);
}

void Alarm::cancel()
{
  due = NEVER;
  bx_pc_system.deactivate_timer(timer);
}

Card::Card(unsigned number, bx_list_c *options) : number(number)
{
  put(("x540_" + std::to_string(number)).c_str());
  DEV_register_pci_handlers(this, &devfunc, "x540", "Intel X540");
  init_pci_conf(0x8086, 0x1528, 0x01, 0x020000, 0x00, BX_PCI_INTA);
  init_bar_mem(REGISTER_BAR, 2 << 20, access<false>, access<true>);
  init_bar_mem(MSIX_BAR, 16 << 10, access<false>, access<true>);
  pci_rom_address = 0;

  negotiation.init(this, &Card::finish_negotiation);
  moderation.init(this, &Card::update_interrupts);
  transmitter.init(this, &Card::transmit);
  late_batches.init(this, &Card::report_late_batches);
  power_on_registers();
  power_on_firmware((const Bit8u *)SIM->get_param_string("mac", options)->getptr());

  // The wire passes back the pointer that it logs with.
  eth_rx_handler_t take = [](void *log, const void *frame, unsigned len) {
    static_cast<Card *>((logfunctions *)log)->receive((const Bit8u *)frame, len, false);
  };
  eth_rx_status_t status = [](void *log) -> Bit32u {
    return static_cast<Card *>((logfunctions *)log)->has_room() ? BX_NETDEV_RXREADY : 0;
  };
  wire = DEV_net_init_module(options, take, status, this);
}

void Card::die(const char *format, ...)
{
  char message[400];
  va_list arguments;

  va_start(arguments, format);
  vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  panic("X540 %u: %s", number, message);
  // A bochsrc can ask Bochs to go on after a panic.
  exit(1);
}

void Card::reset(unsigned)
{
  for (auto &word : CONFIG)
    memcpy(&pci_conf[word.offset], &word.initial, 4);
  for (auto &entry : msix_table)
    entry[0] = entry[1] = entry[2] = 0, entry[3] = 1;
  msix_pending = 0;
  reset_mac();
}

void Card::write_config(unsigned address, Bit8u value)
{
  bool wakes = address == POWER_STATE && pci_conf[address] == D3 && !(value & D3);

  if (address == TRACE_MARK)
    return mark_trace(value);
  if (wakes || (address == EXPRESS + 9 && value & FUNCTION_RESET))
    return reset(BX_RESET_SOFTWARE);
  for (auto &word : CONFIG) {
    Bit8u writable = word.offset == (address & ~3) ? word.writable >> address % 4 * 8 : 0;

    pci_conf[address] = (pci_conf[address] & ~writable) | (value & writable);
  }
}

void Card::pci_write_handler(Bit8u address, Bit32u value, unsigned len)
{
  for (unsigned i = 0; i < len; i++)
    write_config(address + i, value >> i * 8);
  send_pending_messages();
  update_interrupts(now());
  wake_transmitter();
  store_buffered();
}

template <bool writes> bool Card::access(bx_phy_address address, unsigned len, void *data, void *device)
{
  Card &card = *static_cast<Card *>((bx_pci_device_c *)device);
  bool is_msix = address - card.pci_bar[MSIX_BAR].addr < card.pci_bar[MSIX_BAR].size;
  Bit32u offset = address - card.pci_bar[is_msix ? MSIX_BAR : REGISTER_BAR].addr;
  Bit32u &value = *(Bit32u *)data;

  if (len != 4 || offset % 4)
    card.die("an access of %u bytes at 0x%05X; registers take aligned accesses of 4", len, offset);
  if (!(card.pci_conf[COMMAND] & MEMORY_ENABLE) || card.pci_conf[POWER_STATE] == D3) {
    if (!writes)
      value = ALL;
  } else if (!is_msix) {
    if (writes)
      card.write_register(offset, value);
    else
      value = card.read_register(offset);
  } else if (offset < sizeof(msix_table)) {
    Bit32u &word = card.msix_table[offset / 16][offset / 4 % 4];

    if (writes)
      word = value, card.send_pending_messages();
    else
      value = word;
  } else if (!writes && (offset & ~4) == MSIX_PBA) {
    value = card.msix_pending >> (offset & 4) * 8;
  } else {
    card.die("an access at 0x%04X of the MSI-X BAR, which has nothing there", offset);
  }
  return true;
}

bool Card::is_bus_master() const
{
  return pci_conf[COMMAND] & BUS_MASTER && pci_conf[POWER_STATE] != D3;
}

void Card::check_dma(Bit64u address, unsigned len)
{
  Bit64u memory = BX_MEM(0)->get_memory_len();

  // Linux gives no driver the first page, so an address there was never filled in.
  if (address < 4096 || address >= memory || len > memory - address)
    die("a DMA of %u bytes at 0x%llX, where a driver has no memory", len, (unsigned long long)address);
}

void Card::dma_read(Bit64u address, void *to, unsigned len)
{
  check_dma(address, len);
  DEV_MEM_READ_PHYSICAL_DMA(address, len, (Bit8u *)to);
}

void Card::dma_write(Bit64u address, const void *from, unsigned len)
{
  check_dma(address, len);
  DEV_MEM_WRITE_PHYSICAL_DMA(address, len, (Bit8u *)from);
}

bool Card::has_msix() const
{
  return pci_conf[MSIX_CONTROL] & MSIX_ENABLE;
}

void Card::send_message(unsigned vector)
{
  msix_pending |= 1ull << vector;
  send_pending_messages();
}

// Bochs's chipset has no MSI, so the message goes straight to the local APICs.
void Card::send_pending_messages()
{
  if (!has_msix() || pci_conf[MSIX_CONTROL] & MSIX_MASK_ALL || !is_bus_master())
    return;
  for (Bit64u left = msix_pending; left; left &= left - 1) {
    unsigned vector = __builtin_ctzll(left);
    auto [address, address_high, data, control] = msix_table[vector];

    if (control & 1)
      continue;
    if (address >> 20 != 0xFEE || address_high)
      die("MSI-X vector %u is unmasked, and its address is no APIC's", vector);
    msix_pending &= ~(1ull << vector);
    apic_bus_deliver_interrupt(data & 0xFF, address >> 12 & 0xFF, data >> 8 & 7, address & 4, true, false);
  }
}

void Card::set_intx(bool level)
{
  bool pin = level && !(pci_conf[COMMAND + 1] & INTX_DISABLE);

  pci_conf[PCI_STATUS] = (pci_conf[PCI_STATUS] & ~INTX_STATUS) | (level ? INTX_STATUS : 0);
  if (pin != intx_pin)
    DEV_pci_set_irq(devfunc, BX_PCI_INTA, intx_pin = pin);
}

namespace {

// Each line `x540: mac=..., ethmod=..., ethdev=...` of bochsrc is one card.
std::vector<bx_list_c *> lines;

Bit32s parse_line(const char *context, int count, char *words[])
{
  std::string name = "x540_" + std::to_string(lines.size());

  lines.push_back(new bx_list_c(SIM->get_param("network"), name.c_str(), "Intel X540"));
  SIM->init_std_nic_options("Intel X540", lines.back());
  for (int i = 1; i < count; i++)
    if (SIM->parse_nic_params(context, words[i], lines.back()) < 0)
      return -1;
  return 0;
}

class Cards : public bx_devmodel_c {
  std::deque<Card> cards;

  void init() override
  {
    for (bx_list_c *options : lines)
      cards.emplace_back(cards.size(), options);
  }

  void reset(unsigned type) override
  {
    for (Card &card : cards)
      card.reset(type);
  }
};

}

}

extern "C" PLUGIN_ENTRY_FOR_MODULE(x540)
{
  if (mode == PLUGIN_INIT) {
    BX_REGISTER_DEVICE_DEVMODEL(plugin, type, new x540::Cards, "x540");
    SIM->register_addon_option("x540", x540::parse_line, [](FILE *) { return 0; });
  } else if (mode == PLUGIN_FINI) {
    SIM->unregister_addon_option("x540");
  }
  return mode == PLUGIN_PROBE ? PLUGTYPE_OPTIONAL : mode == PLUGIN_FLAGS ? PLUGFLAG_PCI : 0;
}
