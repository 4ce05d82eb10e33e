#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <syslog.h>

#include "base/cleanup.h"
#include "base/text.h"

static atomic_bool use_syslog;

static void log_line(int priority, const char *format, va_list arguments)
{
	AUTO_FREE char *raw = NULL;
	AUTO_FREE char *line = NULL;
	size_t length;

	if (vasprintf(&raw, format, arguments) < 0)
		return;

	FILE *stream = open_memstream(&line, &length);

	if (!stream)
		return;
	text_print(stream, raw);
	if (fclose(stream) != 0)
		return;

	if (use_syslog)
		syslog(priority, "%s", line);
	else
		fprintf(stderr, "stridefs: %s%s\n", priority == LOG_WARNING ? "warning: " : "",
		        line);
}

#define DEFINE_LEVEL(function, priority)               \
	void function(const char *format, ...)         \
	{                                              \
		va_list arguments;                     \
                                                       \
		va_start(arguments, format);           \
		log_line(priority, format, arguments); \
		va_end(arguments);                     \
	}

DEFINE_LEVEL(log_error, LOG_ERR)
DEFINE_LEVEL(log_warning, LOG_WARNING)
DEFINE_LEVEL(log_notice, LOG_NOTICE)

void log_to_syslog(void)
{
	openlog("stridefs", LOG_PID, LOG_DAEMON);
	use_syslog = true;
}
