/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* The gates and the body as one image. The link fails on writable data or an outside symbol. */
SECTIONS
{
	.image 0xffff800000000000 : { *(.gate) *(.outer) *(.text .text.*) *(.rodata .rodata.*) }
	.writable : { *(.data .data.* .bss .bss.* COMMON .tdata .tbss .got .got.* .igot.*) }
	.unresolved : { *(.plt .iplt .rela.*) }
	/DISCARD/ : { *(.comment .note.* .eh_frame .debug*) }
}
ASSERT(SIZEOF(.writable) == 0, "the body must have no writable data")
ASSERT(SIZEOF(.unresolved) == 0, "the body must need no relocation")
