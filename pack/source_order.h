/* The order in which the sources list each folder, for scripts that do not sort a listing. */
#pragma once

#include "pack/layout.h"

/* All zeros is ready for use. */
struct source_order {
	ARRAY(uint32_t) positions; /* by entry, in its folder's listing */
};

/* Entries must be noted as they are made. Any that are not follow the others, as they were met. */
int source_order_note(struct source_order *order, uint32_t entry, uint32_t position);

/*
 * Gives the records of SECTION_SOURCE_ORDER, to be freed, or NULL if every listing is sorted.
 * Fails only with -ENOMEM.
 */
int source_order_records(const struct source_order *order, const struct layout *layout,
                         uint32_t **records);

void source_order_release(struct source_order *order);
