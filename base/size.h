#pragma once

#include <stdint.h>

struct size_text {
	char text[16];
};

/* "117 KiB", "1.09 GiB". Use it as printf("%s", size_format(bytes).text). */
struct size_text size_format(uint64_t bytes);
