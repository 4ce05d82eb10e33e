/* One line a message, with file names escaped. Any thread may call. */
#pragma once

#include <syslog.h>

#include "base/macros.h"

void log_line(int priority, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_notice(...) log_line(LOG_NOTICE, __VA_ARGS__)

/* Messages go to standard error until this is called. */
void log_to_syslog(void);
