/* One line a message, with file names escaped. Any thread may call. */
#pragma once

#include "base/macros.h"

void log_error(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_notice(const char *format, ...) PRINTF_LIKE(1, 2);

/* Messages go to standard error until this is called. */
void log_to_syslog(void);
