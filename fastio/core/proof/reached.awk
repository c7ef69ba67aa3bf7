# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Reads the list of exceptions, the body's sources and the lemmas' logs. Fails unless one
# lemma reached every statement of each function, but for exactly those exceptions.

{
	file = FILENAME
	sub(/.*\//, "", file)
}

file == "unreached" && /^[a-z]/ {
	excused[$1 " " $2] = $3
}

file ~ /\.[ch]$/ && file != "body.h" && /^[A-Za-z].*\(/ && !/^(PVIO_ASSERT|typedef)/ && !/;$/ {
	name = $0
	sub(/BUILT\(/, "", name)
	built = name != $0
	sub(/[()].*/, "", name)
	sub(/.*[ *]/, "", name)
	missed[file " " name (built ? "_plain" : "")] = "all"
	if (file ~ /\.h$/)
		header[name] = file
}

file ~ /\.log$/ && $3 == "stmts" {
	name = $1
	sub(/:$/, "", name)
	source = file
	sub(/-.*/, ".c", source)
	key = (name in header ? header[name] : source) " " name
	if (key in missed && (missed[key] == "all" || $6 - $2 < missed[key])) {
		missed[key] = $6 - $2
		reached[key] = $2
	}
}

END {
	for (key in excused)
		if (!(key in missed))
			missed[key] = "none"
	for (key in missed) {
		expected = key in excused ? excused[key] : 0
		if (missed[key] != expected) {
			print "proof: " key ": " missed[key] " statements unreached, not " expected
			failed = 1
		}
		functions += key in reached
		statements += reached[key]
		left += missed[key]
	}
	if (failed || !statements)
		exit 1
	print "proof: reached " statements " of " statements + left " statements in " functions " functions"
}
