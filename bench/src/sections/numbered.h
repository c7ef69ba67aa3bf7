/* SPDX-License-Identifier: MIT */
/* Writing and checking the frames of Numbered, in api.rs. */
#ifndef NUMBERED_H
#define NUMBERED_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SMALL 60
#define NUMBER 16
#define REST (NUMBER + sizeof(uint64_t))

#define INLINE static inline __attribute__((always_inline))
/* Small frames get a copy of the function in which their size is a constant, as it is in Rust. */
#define WITH_SIZE(function, size, ...) \
	((size) == SMALL ? function(SMALL, __VA_ARGS__) : function(size, __VA_ARGS__))

struct numbered {
	uint64_t next;
	uint8_t frame[];
};

INLINE void write_copy(const struct numbered *frames, size_t size, uint8_t *buffer)
{
	memcpy(buffer, frames->frame, size);
	memcpy(buffer + NUMBER, &frames->next, sizeof(frames->next));
}

INLINE bool accept_copy(struct numbered *frames, size_t size, const uint8_t *frame, uint32_t len)
{
	uint64_t number;

	if (len != size)
		return false;
	memcpy(&number, frame + NUMBER, sizeof(number));
	if (memcmp(frame, frames->frame, NUMBER) ||
	    memcmp(frame + REST, frames->frame + REST, size - REST) || number < frames->next)
		return false;
	frames->next = number + 1;
	return true;
}

#endif
