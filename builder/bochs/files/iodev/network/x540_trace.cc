// SPDX-License-Identifier: MIT
// A record of which registers a driver uses. A letter written to byte 0xFC of the configuration
// space starts one, and the next write there ends it and leaves the file `trace-LETTER`.
//
// Each line of that file is a register: its name, its index in its array, how often it was read and
// written, and the value that it was left with. lab/src/fastio/x540/trace.rs reads it.

#include "x540.h"

namespace x540 {

void Card::mark_trace(Bit8u label)
{
  if (isalpha(trace_label)) {
    std::string path = std::string("trace-") + char(trace_label);
    FILE *file = fopen(path.c_str(), "w");
    auto print = [file](const char *name, unsigned index, Uses used, Bit32u value) {
      fprintf(file, "%s %u %llu %llu %08X\n", name, index, (unsigned long long)used.reads,
              (unsigned long long)used.writes, value);
    };

    if (!file)
      die("cannot write %s: %s", path.c_str(), strerror(errno));
    for (const Group &group : GROUPS) {
      // Their state is not in the register file, and reading them changes nothing.
      bool is_mask = group.first == EIMS || group.first == EIAM || group.first == EIMS_EX || group.first == EIAM_EX;

      for (Bit32u i = 0, at = group.first; i < group.count; i++, at += group.stride)
        print(group.name, i, uses[at / 4], is_mask ? read_interrupt_register(at) : reg(at) & group.readable);
    }
    for (auto [id, value] : phy) {
      char name[20];

      snprintf(name, sizeof(name), "PHY_%X.%04X", id >> 16, id & 0xFFFF);
      print(name, 0, phy_uses[id], value);
    }
    fclose(file);
  }
  trace_label = label;
  uses.assign(uses.size(), {});
  phy_uses.clear();
}

}
