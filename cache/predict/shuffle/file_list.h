/* The files of a dataset, in the order in which a script numbers them. */
#pragma once

#include "cache/predict/shuffle/context.h"
#include "cache/predict/shuffle/walk.h"

#define NO_ITEM UINT32_MAX
/* Set in an item whose file is in the list under other names too. Also set in NO_ITEM. */
#define ITEM_UNSURE 0x80000000U

bool file_rule_equal(const struct file_rule *rule, const struct file_rule *other);

struct file_list;

/* Shares an equal list of the context's, or begins a new one. NULL without memory. */
struct file_list *file_list_get(struct shuffle_context *context, const struct file_rule *rule);
struct file_list *file_list_share(struct file_list *list);
void file_list_put(struct file_list *list);
uint64_t file_list_pool_bytes(struct list *pool);

/*
 * Does some milliseconds of the listing, on any one thread. True once it is complete, and only
 * then may the calls below be made. A list that could not be made is empty.
 */
bool file_list_build(struct file_list *list);
bool file_list_is_built(const struct file_list *list);

const struct file_rule *file_list_rule(const struct file_list *list);
uint32_t file_list_count(const struct file_list *list);
bool file_list_equal(const struct file_list *list, const struct file_list *other);

/* These speak of the node by which an open arrives, that is after following all links. */
uint32_t file_list_node(const struct file_list *list, uint32_t item);
uint32_t file_list_item(const struct file_list *list, uint32_t node);
