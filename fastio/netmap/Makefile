# SPDX-License-Identifier: MIT
# Builds and installs libpvio-netmap, for the top Makefile and the tests. They give these:
#   OUT       where to build
#   LIBPVIO   the libpvio.so to link with
#   PREFIX, LIB, DESTDIR and VERSION, to install
# The library is in C because it stands in for the C library's variadic calls and cancellation points.

CFLAGS ?= -O2 -g
LIBRARY := $(OUT)/libpvio-netmap.so
HEADERS := $(wildcard include/*.h include/net/*.h src/*.h ../client/include/*.h ../core/include/pvio/*.h)
OBJECTS := $(patsubst src/%.c,$(OUT)/netmap/%.o,$(wildcard src/*.c)) $(OUT)/netmap/interpose.o
# -fexceptions lets a cancelled thread clean up at no cost to the others.
COMPILE = mkdir -p $(@D) && $(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -fPIC -fexceptions -fvisibility=hidden \
	-Iinclude -I../client/include -I../core/include $(CPPFLAGS) $(CFLAGS) -c -o $@ $<
WRAPS = $(shell awk -F ', ' '/^REDIRECT/ { printf ",--wrap=%s", $$2 }' src/redirect.c)

# With $ORIGIN, the linker and the loader find libpvio under any prefix.
$(LIBRARY): $(OBJECTS)
	$(CC) -shared $(CFLAGS) $(LDFLAGS) -Wl,-soname,libpvio-netmap.so.1,-rpath,'$$ORIGIN',-z,nodelete -o $@ $^ $(LIBPVIO)

$(OUT)/netmap/%.o: src/%.c $(HEADERS) Makefile
	@$(COMPILE)

# It defines open() and open64() each under its own name, which these two would change.
$(OUT)/netmap/interpose.o: src/redirect.c $(HEADERS) Makefile
	@$(COMPILE) -DINTERPOSE -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS

.PHONY: install
install: $(LIBRARY)
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include/pvio-netmap" include/*.h
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/include/pvio-netmap/net" include/net/*.h
	install -D -m 644 $(LIBRARY) "$(DESTDIR)$(PREFIX)/$(LIB)/libpvio-netmap.so.1"
	ln -sf libpvio-netmap.so.1 "$(DESTDIR)$(PREFIX)/$(LIB)/libpvio-netmap.so"
	install -d "$(DESTDIR)$(PREFIX)/$(LIB)/pkgconfig"
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIB@|$(LIB)|; s|@VERSION@|$(VERSION)|; s|@WRAPS@|$(WRAPS)|' pvio-netmap.pc.in \
		>"$(DESTDIR)$(PREFIX)/$(LIB)/pkgconfig/pvio-netmap.pc"
