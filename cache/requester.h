/* Who is reading. A loader's workers share their parent. */
#pragma once

#include <stdint.h>

struct requester {
	uint32_t process;
	uint32_t parent;
};
