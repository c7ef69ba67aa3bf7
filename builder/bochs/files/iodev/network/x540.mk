# SPDX-License-Identifier: MIT
# The X540's part of this directory's Makefile.
X540_OBJS = $(patsubst %,x540_%.o,pci registers firmware interrupts rings transmit offloads receive trace)
OBJS_THAT_CAN_BE_PLUGINS += $(X540_OBJS)

libnetwork.a: $(X540_OBJS)
$(X540_OBJS): LOCAL_CXXFLAGS += -Wall -Werror
$(X540_OBJS): x540.h x540_registers.def netmod.h ../../config.h
