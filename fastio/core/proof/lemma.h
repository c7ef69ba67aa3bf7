/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Where each analysis starts. */
#ifndef PROOF_LEMMA_H
#define PROOF_LEMMA_H

#include "cuts.h"

/* check names the lemma, and looks for the last line's mark: code that never returns proves nothing. */
void LEMMA(void);
void Frama_C_show_each_end(void);

int main(void)
{
	/* Bounds to try for the counter of any loop. Frama-C still has to prove them. */
	//@ widen_hints global:"all", 64, 1024, 65536;
	view.sw = SOMEWHERE_IN(switch_memory);
	view.mapped = SOMEWHERE_IN(mapped_memory);
	LEMMA();
	Frama_C_show_each_end();
	return 0;
}

#endif
