#include "store/http/xml.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/macros.h"

struct reader {
	XML_Parser parser;
	xml_visitor *visit;
	void *context;
	int depth;
	ARRAY(char) value;
};

static void on_start(void *context, UNUSED const char *name, UNUSED const char **attributes)
{
	struct reader *reader = context;

	reader->depth++;
	reader->value.count = 0;
}

static void on_text(void *context, const char *text, int length)
{
	struct reader *reader = context;

	if (array_reserve(&reader->value, reader->value.count + length + 1) < 0) {
		XML_StopParser(reader->parser, XML_FALSE);
		return;
	}
	*(char *)mempcpy(reader->value.items + reader->value.count, text, length) = '\0';
	reader->value.count += length;
}

static void on_end(void *context, const char *name)
{
	struct reader *reader = context;

	reader->visit(reader->context, name, --reader->depth,
	              reader->value.count ? reader->value.items : "");
	reader->value.count = 0;
}

bool xml_read(const char *text, size_t length, xml_visitor *visit, void *context)
{
	struct reader reader = {XML_ParserCreate(NULL), visit, .context = context};
	size_t blank_bytes = strspn(text, " \r\n"); /* S3 sends them while it is thinking */

	if (!reader.parser)
		return false;
	XML_SetUserData(reader.parser, &reader);
	XML_SetElementHandler(reader.parser, on_start, on_end);
	XML_SetCharacterDataHandler(reader.parser, on_text);

	bool is_whole = XML_Parse(reader.parser, text + blank_bytes, (int)(length - blank_bytes),
	                          XML_TRUE) == XML_STATUS_OK;

	XML_ParserFree(reader.parser);
	free(reader.value.items);
	return is_whole;
}
