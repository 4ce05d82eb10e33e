#pragma once

#include <stdatomic.h>

#include "base/error.h"

/* Fails once a signal has asked the pack to stop. @path is what it was busy with. */
static inline int interrupt_check(const atomic_int *interrupted, const char *path,
                                  struct error *error)
{
	return *interrupted ? error_say(error, -EINTR, "interrupted at %s", path) : 0;
}
