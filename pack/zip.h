/*
 * Checks a zip against its directory, which libarchive does not do: it takes any directory near the
 * end of the file, even that of a stored member, and reads names and links unchecked.
 */
#pragma once

#include "pack/input.h"
#include "pack/warnings.h"

struct zip;

/* Narrows @input to the zip, in a form that libarchive finds. -ENOMSG if there is no directory. */
int zip_open(struct input *input, struct warnings *warnings, const char *label, struct zip **out,
             struct error *error);
void zip_close(struct zip *zip);
DEFINE_AUTO(zip, zip_close);

size_t zip_members_left(const struct zip *zip);

/*
 * Checks the next member in the order of the file, as libarchive gives them. Where it has composed
 * accents, *@name and a link's *@target become what the zip says, until the next call.
 */
int zip_next(struct zip *zip, const char **name, const char **target, struct error *error);

/* That member's name as it is stored, or NULL if the zip says that it is UTF-8. */
const char *zip_legacy_name(const struct zip *zip);
