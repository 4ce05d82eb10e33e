/* inih would not do: it cuts lines at 200 bytes, less than a session token, and hides indents. */
#include "base/ini.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define NO_BREAK_SPACE "\xc2\xa0" /* comes with text copied from a web page */

static size_t space_bytes(const char *text)
{
	return strncmp(text, NO_BREAK_SPACE, 2) == 0 ? 2 : isspace((unsigned char)*text) != 0;
}

static char *skip_spaces(char *text)
{
	while (space_bytes(text))
		text += space_bytes(text);
	return text;
}

static char *trim(char *text)
{
	char *start = skip_spaces(text), *end = start;

	while (*skip_spaces(end))
		end = skip_spaces(end) + 1;
	*end = '\0';
	return start;
}

static int add_line(struct ini *ini, char *text, int number)
{
	text += strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;

	char *start = trim(text);
	bool is_title = *start == '[';
	char *end = strpbrk(start, is_title ? "]" : "=:");
	struct ini_line line = {.number = number, .name = start, .indent = start - text};

	if (*start == '\0' || *start == '#' || *start == ';')
		return 0;
	if (end) {
		*end = '\0';
		line.is_title = is_title;
		line.name = trim(start + is_title);
		line.value = is_title ? NULL : skip_spaces(end + 1);
	}
	return array_push(&ini->lines, line);
}

int ini_read(const char *path, struct ini *ini, struct error *error)
{
	int status = text_read_file(path, &ini->text, error);
	char *rest = ini->text;

	for (int number = 1; status == 0 && rest; number++) {
		bool ends_in_crlf = strncmp(rest + strcspn(rest, "\r\n"), "\r\n", 2) == 0;

		if (add_line(ini, strsep(&rest, ends_in_crlf ? "\n" : "\r\n"), number) < 0)
			status = error_no_memory(error);
	}
	return status;
}

void ini_release(struct ini *ini)
{
	free(ini->text);
	free(ini->lines.items);
}

char *ini_strip_value(char *value)
{
	if (*value == '"' || *value == '\'') {
		char *end = strchr(value + 1, *value);

		if (!end || !strchr("#;", *skip_spaces(end + 1)))
			return NULL;
		*end = '\0';
		return value + 1;
	}
	/* value[-1] is the separator, or a space after it. */
	for (char *at = value; (at = strpbrk(at, "#;")); at++)
		if (isspace((unsigned char)at[-1]) || (at > value && space_bytes(at - 2) == 2))
			*at = '\0';
	return trim(value);
}
