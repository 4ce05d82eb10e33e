/* One reply to ListObjectsV2. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "base/array.h"

struct listed_object {
	char *key;
	size_t key_bytes; /* it may hold a NUL */
	uint64_t size;
	time_t time;
	uint32_t stamp;
	bool is_cold; /* it cannot be read until it has been restored */
};

struct list_page {
	ARRAY(struct listed_object) objects;
	bool is_truncated;
	char *token; /* for the next page, or NULL */
};

/* @text has a terminator. Gives 0, -EBADMSG or -ENOMEM. The caller releases @page in any case. */
int list_page_parse(const char *text, size_t length, struct list_page *page);
void list_page_release(struct list_page *page);
