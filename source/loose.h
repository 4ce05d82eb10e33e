/* A folder or a prefix as an image: its listing is the index, and its files are the store. */
#pragma once

#include "source/source.h"

int loose_open(const char *location, const struct source_options *options, bool holds_changes,
               struct image **out, struct error *error);
