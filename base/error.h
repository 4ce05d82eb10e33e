/* The code that sees a failure describes it here; a command or a FUSE handler reports it once. */
#pragma once

#include <errno.h>

#include "base/macros.h"

struct error {
	char message[1024]; /* may hold any bytes of a file name: log_error() escapes them */
};

void error_format(struct error *error, int explained_code, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* Puts "CONTEXT: " before the message. */
void error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

void error_append(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Says "WHAT: strerror" and yields @code, a negative errno. @error may be NULL. */
#define error_set(error, code, ...)                      \
	__extension__({                                  \
		int code_ = (code);                      \
		error_format(error, code_, __VA_ARGS__); \
		code_ < 0 ? code_ : -EIO;                \
	})

/* The same where the text is the whole cause, and strerror would add nothing. */
#define error_say(error, code, ...) (error_format(error, 0, __VA_ARGS__), (code))

#define error_no_memory(error) error_say(error, -ENOMEM, "out of memory")
