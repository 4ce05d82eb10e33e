#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

/* A long path loses its middle, so that the cause after it survives. */
static void error_compose(struct error *error, const char *format, va_list arguments,
                          const char *cause)
{
	const int kept = sizeof(error->message) / 2 - sizeof("...");
	AUTO_FREE char *what = NULL;
	AUTO_FREE char *whole = NULL;
	int length = -1;

	if (vasprintf(&what, format, arguments) >= 0)
		length = asprintf(&whole, "%s%s%s", what, cause ? ": " : "", cause ? cause : "");

	if (length < 0)
		snprintf(error->message, sizeof(error->message), "out of memory");
	else if ((size_t)length < sizeof(error->message))
		memcpy(error->message, whole, length + 1);
	else
		snprintf(error->message, sizeof(error->message), "%.*s...%.*s", kept, whole, kept,
		         whole + length - kept);
}

void error_format(struct error *error, int explained_code, const char *format, ...)
{
	va_list arguments;
	char buffer[128];

	if (!error)
		return;
	va_start(arguments, format);
	error_compose(error, format, arguments,
	              explained_code ? strerror_r(-explained_code, buffer, sizeof(buffer)) : NULL);
	va_end(arguments);
}

void error_prefix(struct error *error, const char *format, ...)
{
	va_list arguments;

	if (!error)
		return;
	va_start(arguments, format);
	error_compose(error, format, arguments, error->message);
	va_end(arguments);
}

void error_append(struct error *error, const char *format, ...)
{
	va_list arguments;

	if (!error)
		return;

	size_t length = strlen(error->message);

	va_start(arguments, format);
	vsnprintf(error->message + length, sizeof(error->message) - length, format, arguments);
	va_end(arguments);
}
