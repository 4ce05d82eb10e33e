/* A circular list threaded through its members. The head is a link of the same type. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct list {
	struct list *previous;
	struct list *next;
};

/* The body may remove @link. */
#define LIST_FOR_EACH(link, head)                                                          \
	for (struct list * (link) = (head)->next, *next_ = (link)->next; (link) != (head); \
	     (link) = next_, next_ = (link)->next)

static inline void list_init(struct list *link)
{
	link->previous = link->next = link;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *link)
{
	link->previous = head->previous;
	link->next = head;
	head->previous->next = link;
	head->previous = link;
}

/* Harmless on a link that is in no list. */
static inline void list_remove(struct list *link)
{
	link->previous->next = link->next;
	link->next->previous = link->previous;
	list_init(link);
}
