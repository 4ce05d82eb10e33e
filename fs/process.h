/* Which process is behind a request. FUSE names only the thread. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "cache/access.h"

struct process_table;

struct process_table *process_table_new(void);
void process_table_free(struct process_table *table);

/* Answers from memory if the thread was seen in the last second. */
struct requester process_identify(struct process_table *table, pid_t thread);

/* Whether the thread has been killed, and only waits for our answer in order to die. */
bool process_is_dying(pid_t thread);
