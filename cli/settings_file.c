#include "cli/settings_file.h"

#include <ctype.h>
#include <ini.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* comes with text copied from a web page */
#define MAX_LINE_BYTES 8192

struct reader {
	FILE *stream;
	settings_file_handler *handler;
	void *context;
	struct error *error;
	int status;
	int line_number;
	char line[MAX_LINE_BYTES + 1];
};

static char *skip_spaces(char *text)
{
	for (;;) {
		if (strncmp(text, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0)
			text += strlen(NO_BREAK_SPACE);
		else if (isspace((unsigned char)*text))
			text++;
		else
			return text;
	}
}

/* Gives 1 for a line and 0 at the end. */
static int read_line(struct reader *reader)
{
	size_t length = 0;
	int byte;

	reader->line_number++;
	while ((byte = getc(reader->stream)) != EOF && byte != '\n') {
		if (byte == '\0')
			return error_say(reader->error, -EBADMSG,
			                 "this is UTF-16 or not text; save the file as UTF-8");
		if (byte == '\r') {
			if ((byte = getc(reader->stream)) != '\n')
				ungetc(byte, reader->stream);
			break;
		}
		if (length == MAX_LINE_BYTES)
			return error_say(reader->error, -EBADMSG,
			                 "the line is longer than %d bytes", MAX_LINE_BYTES);
		reader->line[length++] = (char)byte;
	}
	reader->line[length] = '\0';
	if (ferror(reader->stream))
		return error_set(reader->error, -errno, "cannot read it");
	return byte != EOF || length > 0;
}

/*
 * inih takes an indented line to continue the last, and cuts lines at 200 bytes. So it gets each
 * line's start, unindented, and the value is taken from our copy.
 */
static char *feed_line(char *buffer, int capacity, void *opaque)
{
	struct reader *reader = opaque;
	int status = reader->status < 0 ? reader->status : read_line(reader);
	char *start = reader->line;

	if (status <= 0) {
		reader->status = status;
		return NULL;
	}
	if (strncmp(start, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		start += strlen(BYTE_ORDER_MARK);
	snprintf(buffer, capacity, "%.*s\n", capacity - 3, skip_spaces(start));
	return buffer;
}

static bool starts_comment(const char *text)
{
	return (*text == '#' || *text == ';') && isspace((unsigned char)text[-1]);
}

/* Strips quotes, a comment and spaces, in place. NULL if the quotes are unbalanced. */
static char *bare_value(char *text)
{
	char *value = skip_spaces(text), *end = value;

	if (*value == '"' || *value == '\'') {
		end = strchr(value + 1, *value);
		if (!end || !strchr("#;", *skip_spaces(end + 1)))
			return NULL;
		value++;
	} else {
		while (*end && !starts_comment(end))
			end++;
		while (end > value && isspace((unsigned char)end[-1]))
			end--;
	}
	*end = '\0';
	return value;
}

static int take_pair(void *opaque, const char *section, const char *key, UNUSED const char *cut)
{
	struct reader *reader = opaque;
	char *separator = strpbrk(reader->line, "=:");
	const char *value = separator ? bare_value(separator + 1) : NULL;

	if (*section && strcasecmp(section, "stridefs") != 0)
		reader->status = error_say(reader->error, -EBADMSG,
		                           "%s is under [%s], but the only section is [stridefs]",
		                           key, section);
	else if (!value)
		reader->status = error_say(reader->error, -EBADMSG,
		                           "the quotes do not enclose the value of %s", key);
	else
		reader->status = reader->handler(reader->context, key, value, reader->error);
	return 1;
}

int settings_file_read(const char *path, settings_file_handler *handler, void *context,
                       struct error *error)
{
	struct reader reader = {.handler = handler, .context = context, .error = error};

	reader.stream = fopen(path, "re");
	if (!reader.stream)
		return error_set(error, -errno, "cannot open %s", path);

	int bad_line = ini_parse_stream(feed_line, &reader, take_pair, &reader);

	fclose(reader.stream);
	if (bad_line < 0)
		return error_no_memory(error);
	if (bad_line > 0)
		return error_say(error, -EBADMSG, "%s:%d: expected KEY = VALUE", path, bad_line);
	if (reader.status < 0)
		error_prefix(error, "%s:%d", path, reader.line_number);
	return reader.status;
}
