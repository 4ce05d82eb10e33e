/* Which process is behind a request. FUSE names only the thread. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "cache/access.h"

/* Answers from memory if the thread was seen in the last second. */
struct requester process_identify(pid_t thread);

/* From now on, the children of this process's parent count as that one's siblings. */
void process_skip_parent(pid_t process);

mode_t process_umask(pid_t thread);

/* Whether the thread has been killed, and only waits for our answer in order to die. */
bool process_is_dying(pid_t thread);

/* Whether all its threads are gone, even if its parent has not yet heard. */
bool process_has_ended(pid_t process);
