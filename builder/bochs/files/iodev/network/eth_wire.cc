// SPDX-License-Identifier: MIT
// ethmod=wire: a wire that runs in the emulator's time. Its far end is a program behind the Unix
// socket `ethdev`, for whose answers Bochs waits, so that real time has no effect on a run.
// lab/src/fastio/wire.rs is that side, and has the same two messages.

#define BX_PLUGGABLE

#include "bochs.h"
#include "plugin.h"
#include "pc_system.h"
#include "netmod.h"

#include <algorithm>
#include <deque>
#include <vector>

#include <sys/socket.h>
#include <sys/un.h>

#define LOG_THIS netdev->

PLUGIN_ENTRY_FOR_NET_MODULE(wire)
{
  return mode == PLUGIN_PROBE ? (int)PLUGTYPE_NET : 0;
}

namespace {

// Each message is followed by its frames, and each frame starts with its length in 32 bits.
struct report {
  Bit64u now_ns, frames;
};

struct answer {
  Bit64u report_at_ns, picoseconds_a_byte, frames;
};

// The FCS, the preamble and the gap between frames.
const unsigned OVERHEAD = 24;
// From a frame's leaving the card to the far end's answer.
const Bit64u LATENCY_NS = 50000;
// A frame waits for a card that has no room, as under flow control, but only this long.
const Bit64u PAUSE_NS = 1000000000, RETRY_NS = 20000;

class wire : public eth_pktmover_c {
public:
  wire(const char *path, eth_rx_handler_t receive, eth_rx_status_t status, logfunctions *card)
  {
    sockaddr_un address = { AF_UNIX, {} };

    netdev = card, rxh = receive, rxstat = status;
    strncpy(address.sun_path, path, sizeof(address.sun_path) - 1);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(fd, (sockaddr *)&address, sizeof(address)))
      BX_PANIC(("%s: %s", path, strerror(errno)));
    in = fdopen(fd, "r"), out = fdopen(dup(fd), "w");
    timer = DEV_register_timer(this, [](void *self) { ((wire *)self)->run(); }, 1, 0, 1, "eth_wire");
  }

  void sendpkt(void *frame, unsigned len) override
  {
    Bit32u length = len;

    sent.insert(sent.end(), (Bit8u *)&length, (Bit8u *)(&length + 1));
    sent.insert(sent.end(), (Bit8u *)frame, (Bit8u *)frame + len);
    if (!sent_frames++) {
      report_at = std::min(report_at, bx_pc_system.time_nsec() + LATENCY_NS);
      set_timer();
    }
  }

  Bit64u line_time_ns(unsigned len) override
  {
    return (std::max(len, (unsigned)MIN_RX_PACKET_LEN) + OVERHEAD) * picoseconds_a_byte / 1000;
  }

private:
  struct arrival {
    Bit64u at;
    std::vector<Bit8u> bytes;
  };

  FILE *in, *out;
  int timer;
  std::vector<Bit8u> sent;
  std::deque<arrival> coming;
  Bit64u sent_frames = 0, report_at = 0, picoseconds_a_byte = 0, last_arrival = 0, retry_at = 0;

  void take(void *to, size_t size)
  {
    if (fread(to, 1, size, in) != size)
      BX_PANIC(("the wire's far end has gone"));
  }

  void exchange(Bit64u now)
  {
    report ours = { now, sent_frames };
    answer theirs;

    fwrite(&ours, sizeof(ours), 1, out);
    fwrite(sent.data(), 1, sent.size(), out);
    fflush(out);
    sent.clear(), sent_frames = 0;
    take(&theirs, sizeof(theirs));
    report_at = theirs.report_at_ns, picoseconds_a_byte = theirs.picoseconds_a_byte;
    while (theirs.frames--) {
      Bit32u len;

      take(&len, sizeof(len));
      last_arrival = std::max(last_arrival, now) + line_time_ns(len);
      coming.push_back({ last_arrival, std::vector<Bit8u>(len) });
      take(coming.back().bytes.data(), len);
    }
  }

  void run()
  {
    Bit64u now = bx_pc_system.time_nsec();

    if (now >= report_at)
      exchange(now);
    for (; !coming.empty() && coming.front().at <= now; coming.pop_front()) {
      if (!(rxstat(netdev) & BX_NETDEV_RXREADY) && now < coming.front().at + PAUSE_NS) {
        retry_at = now + RETRY_NS;
        break;
      }
      rxh(netdev, coming.front().bytes.data(), coming.front().bytes.size());
    }
    set_timer();
  }

  void set_timer()
  {
    Bit64u now = bx_pc_system.time_nsec();
    Bit64u next = coming.empty() ? report_at : std::min(report_at, std::max(coming.front().at, retry_at));

    bx_pc_system.activate_timer_nsec(timer, std::min(std::max(next, now + 1) - now, PAUSE_NS), 0);
  }
};

class locator : public eth_locator_c {
public:
  locator() : eth_locator_c("wire") {}

protected:
  eth_pktmover_c *allocate(const char *path, const char *, eth_rx_handler_t receive,
                           eth_rx_status_t status, logfunctions *card, const char *) override
  {
    return new wire(path, receive, status, card);
  }
} the_locator;

}
