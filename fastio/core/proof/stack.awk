# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Reads GCC's call graphs. Fails unless the deepest chain from fastio_gate fits in "room" bytes.
# Recursion, an indirect call, an unknown callee and a frame of no fixed bound fail too.

BEGIN {
	FS = "\""
	# What gate.S pushes, and the red zone that a leaf may use below its frame.
	extra = 16 + 128
}

/^node:/ && match($4, /[0-9]+ bytes \((static|dynamic,bounded)\)/) {
	frame[$2] = substr($4, RSTART) + 0
}

/^edge:/ {
	callee[$2, ++callees[$2]] = $4
}

function depth(name,    i, below, deepest, rest, short) {
	if (!(name in frame) || open[name]++) {
		print "stack: no bound for " name
		exit 1
	}
	for (i = 1; i <= callees[name]; i++) {
		below = depth(callee[name, i])
		if (below > deepest) {
			deepest = below
			rest = " > " chain[callee[name, i]]
		}
	}
	open[name] = 0
	short = name
	sub(/.*:/, "", short)
	chain[name] = short rest
	return frame[name] + deepest
}

END {
	bytes = depth("fastio_gate") + extra
	print "stack: " bytes " of " room " bytes, in " chain["fastio_gate"]
	exit bytes > room
}
