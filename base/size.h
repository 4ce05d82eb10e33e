#pragma once

#include <stdint.h>

struct size_text {
	char text[16];
};

/* "117 KiB", "1.09 GiB". Use it as printf("%s", size_format(bytes).text). */
struct size_text size_format(uint64_t bytes);

/*
 * Reads "4096", "512M", "8 GiB", "1.5g", or "25%" of @whole_bytes. Every unit is a power of 1024.
 * Returns 0, -EINVAL or -ERANGE.
 */
int size_parse(const char *text, uint64_t whole_bytes, uint64_t *bytes);
