#include "base/text.h"

#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/array.h"
#include "base/cleanup.h"

#define CHUNK_BYTES (4 * KIB)
#define MAX_FILE_BYTES (4 * MIB)

static locale_t utf8_locale;

static void utf8_locale_load(void)
{
	utf8_locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

/* Gives the thread's locale before. */
static locale_t use_utf8(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, utf8_locale_load);
	return uselocale(utf8_locale);
}

bool text_is_utf8(const char *text)
{
	locale_t previous = use_utf8();
	bool is_valid = mbstowcs(NULL, text, 0) != (size_t)-1;

	uselocale(previous);
	return is_valid;
}

static void print_escaped(FILE *stream, const char *text, bool json)
{
	locale_t previous = use_utf8();

	while (*text) {
		wchar_t character = 0;
		size_t length = mbrtowc(&character, text, 4, &(mbstate_t){0});
		bool valid = length <= 4 && character <= 0x10ffff;

		if (!valid)
			length = 1;
		if (json && !valid)
			fprintf(stream, "\\udc%02x", (unsigned char)*text);
		else if (json && (character == '"' || character == '\\' || iswcntrl(character)))
			fprintf(stream, "\\u%04x", (unsigned)character);
		else if (json || (valid && iswprint(character)))
			fwrite(text, 1, length, stream);
		else
			for (size_t i = 0; i < length; i++)
				fprintf(stream, "\\x%02x", (unsigned char)text[i]);
		text += length;
	}
	uselocale(previous);
}

void text_print(FILE *stream, const char *text)
{
	print_escaped(stream, text, false);
}

void text_print_json(FILE *stream, const char *text)
{
	fputc('"', stream);
	print_escaped(stream, text, true);
	fputc('"', stream);
}

char *text_format(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	return text;
}

char *text_read_string(FILE *stream)
{
	AUTO_FREE char *text = NULL;

	return getdelim(&text, &(size_t){0}, '\0', stream) < 0 ? NULL : TAKE(text);
}

int text_read_file(const char *path, char **text, struct error *error)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_FREE char *buffer = NULL;
	size_t length = 0, capacity = 0;

	if (fd < 0)
		return error_set(error, -errno, "cannot open %s", path);
	for (ssize_t count = 1; count > 0; length += count) {
		if (length > MAX_FILE_BYTES)
			return error_say(error, -EFBIG, "%s is larger than 4 MiB", path);
		if (array_grow(&buffer, &capacity, length + CHUNK_BYTES, 1) < 0)
			return error_no_memory(error);
		if ((count = TEMP_FAILURE_RETRY(read(fd, buffer + length, CHUNK_BYTES))) < 0)
			return error_set(error, -errno, "cannot read %s", path);
		if (memchr(buffer + length, '\0', count))
			return error_say(error, -EBADMSG,
			                 "%s is UTF-16 or not text; save it as UTF-8", path);
	}
	buffer[length] = '\0';
	*text = TAKE(buffer);
	return 0;
}
