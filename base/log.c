#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/text.h"

static atomic_bool use_syslog;

void log_line(int priority, const char *format, ...)
{
	AUTO_FREE char *raw = NULL;
	AUTO_FREE char *line = NULL;
	va_list arguments;
	size_t length;

	va_start(arguments, format);
	if (vasprintf(&raw, format, arguments) < 0)
		raw = NULL;
	va_end(arguments);

	FILE *stream = raw ? open_memstream(&line, &length) : NULL;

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

void log_to_syslog(void)
{
	openlog("stridefs", LOG_PID, LOG_DAEMON);
	use_syslog = true;
}
