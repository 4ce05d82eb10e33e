/*
 * An index that is made of others: see merge.h. Their data are addressed one after another, and
 * their block records and ranks numbered so. Only index.c calls these, for its calls of the same
 * names.
 */
#pragma once

#include "image/index.h"

struct layered;

int layered_open(struct index *const *layers, size_t count, struct layered **out,
                 struct index_summary *summary, struct error *error);
void layered_close(struct layered *layered);

/* NULL past the last. */
struct index *layered_layer(const struct layered *layered, size_t layer);
uint64_t layered_address(const struct layered *layered, size_t layer);

int layered_node(struct layered *layered, uint32_t number, struct node *node);
int layered_list(struct layered *layered, const struct node *folder, uint64_t position,
                 bool as_source, index_visitor *visit, void *context);
int layered_block(const struct layered *layered, const struct node *file, uint64_t number,
                  struct block *block);
int layered_number_on_disk(const struct layered *layered, uint32_t rank, uint32_t *number);
bool layered_has_checksum_at(const struct layered *layered, uint64_t offset);
