/* Reads the files that are not stored yet, in the way that suits their disk, and stores them. */
#pragma once

#include "pack/order.h"

int ingest_files(struct packer *packer, const struct order *order, struct error *error);
