#include "base/size.h"

#include <stdio.h>

struct size_text size_format(uint64_t bytes)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	struct size_text size;
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1024; unit++)
		value /= 1024;

	int decimals = unit == 0 || value >= 100 ? 0 : value >= 10 ? 1 : 2;

	snprintf(size.text, sizeof(size.text), "%.*f %s", decimals, value, units[unit]);
	return size;
}
