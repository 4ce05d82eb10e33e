/* Releases declared where the resource is acquired. */
#pragma once

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"

#define AUTO_FREE __attribute__((cleanup(cleanup_memory)))
#define AUTO_CLOSE __attribute__((cleanup(cleanup_descriptor)))

/* Holds a mutex to the end of the block. */
#define AUTO_LOCK(mutex) \
	UNUSED __attribute__((cleanup(cleanup_lock))) pthread_mutex_t(*held_) = take_lock(mutex)

/* After DEFINE_AUTO(index, index_close), `AUTO(index) index = NULL;` closes itself. */
#define AUTO(type) __attribute__((cleanup(type##_cleanup))) struct type *
#define DEFINE_AUTO(type, destructor)                                   \
	UNUSED static inline void type##_cleanup(struct type **pointer) \
	{                                                               \
		destructor(*pointer);                                   \
	}                                                               \
	struct type

/* Move a resource out of a variable that would release it. */
#define TAKE(pointer)                                   \
	__extension__({                                 \
		__typeof__(pointer) taken_ = (pointer); \
		(pointer) = NULL;                       \
		taken_;                                 \
	})

static inline int take_descriptor(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline pthread_mutex_t *take_lock(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void cleanup_lock(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

static inline void cleanup_memory(void *pointer)
{
	free(*(void **)pointer);
}

static inline void cleanup_descriptor(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}
