#include "base/size.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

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

/* Bytes in the unit, or 0 if it is none. */
static uint64_t unit_bytes(const char *unit)
{
	static const char prefixes[] = "kmgtp";
	const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;

	if (prefix)
		unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
	if (*unit && strcasecmp(unit, "b") != 0)
		return 0;
	return prefix ? (uint64_t)1024 << 10 * (prefix - prefixes) : 1;
}

int size_parse(const char *text, uint64_t whole_bytes, uint64_t *bytes)
{
	long double number = 0, divisor = 1;
	const char *at = text;

	/* By hand, since strtod() takes signs, exponents, hexadecimal and the locale's comma. */
	for (; isdigit((unsigned char)*at); at++)
		number = number * 10 + (*at - '0');
	if (at[0] == '.' && isdigit((unsigned char)at[1])) {
		for (at++; isdigit((unsigned char)*at); at++) {
			number = number * 10 + (*at - '0');
			divisor *= 10;
		}
	}
	if (at == text)
		return -EINVAL;
	at += strspn(at, " \t");

	if (strcmp(at, "%") == 0) {
		if (number > 100 * divisor)
			return -ERANGE;
		number = number * whole_bytes / (100 * divisor);
	} else {
		uint64_t unit = unit_bytes(at);

		if (unit == 0 || (unit == 1 && divisor > 1))
			return -EINVAL;
		number = number * unit / divisor;
	}
	if (!(number < 0x1p63L))
		return -ERANGE;
	*bytes = (uint64_t)number;
	return 0;
}
