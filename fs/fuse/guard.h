/*
 * Keeps a killed daemon from hanging its readers for good.
 *
 * The kernel fails a mount's requests once the last descriptor of its connection is closed. But a
 * notification can sleep, deaf to signals, on a lock that an unanswered request holds, and while
 * it sleeps it keeps the daemon's descriptors open. So the notifying thread gets descriptors of its
 * own, and a small process refuses the requests that are left until that thread has ended too.
 */
#pragma once

struct guard;

/* NULL where the system does not allow it. Every function accepts that. */
struct guard *guard_start(int session_fd);

/* For the notifying thread, which afterwards can use no descriptor but the session's. */
void guard_isolate_thread(const struct guard *guard);

/* Once that thread has ended. */
void guard_stop(struct guard *guard);
