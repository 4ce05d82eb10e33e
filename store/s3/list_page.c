#include "store/s3/list_page.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "store/http/etag.h"
#include "store/http/http.h"
#include "store/http/xml.h"

struct parser {
	struct list_page *page;
	struct listed_object object;
	bool has_size, is_restored;
	bool is_encoded, is_listing;
	int status;
};

static void keep(struct parser *parser, char **field, const char *value)
{
	free(*field);
	if (!(*field = strdup(value)))
		parser->status = -ENOMEM;
}

static void read_field(struct parser *parser, const char *name, const char *value)
{
	struct listed_object *object = &parser->object;
	struct tm time = {0};
	char *end;

	if (strcmp(name, "Key") == 0) {
		keep(parser, &object->key, value);
	} else if (strcmp(name, "Size") == 0) {
		object->size = strtoull(value, &end, 10);
		parser->has_size =
			isdigit((unsigned char)*value) && !*end && object->size <= INT64_MAX;
	} else if (strcmp(name, "ETag") == 0) {
		object->stamp = etag_stamp(value);
	} else if (strcmp(name, "LastModified") == 0 && strptime(value, "%Y-%m-%dT%T", &time)) {
		object->time = timegm(&time);
	} else if (strcmp(name, "StorageClass") == 0) {
		object->is_cold =
			strcmp(value, "GLACIER") == 0 || strcmp(value, "DEEP_ARCHIVE") == 0;
	}
}

static void end_object(struct parser *parser)
{
	parser->object.is_cold &= !parser->is_restored;
	if (!parser->object.key || !parser->has_size)
		parser->status = -EBADMSG;
	else if (array_push(&parser->page->objects, parser->object) < 0)
		parser->status = -ENOMEM;
	else
		parser->object = (struct listed_object){0};
	parser->has_size = parser->is_restored = false;
}

static void visit(void *context, const char *name, int depth, const char *value)
{
	struct parser *parser = context;

	if (depth == 0)
		parser->is_listing = strcmp(name, "ListBucketResult") == 0;
	else if (depth == 2)
		read_field(parser, name, value);
	else if (strcmp(name, "IsRestoreInProgress") == 0)
		parser->is_restored = strcmp(value, "false") == 0;
	else if (strcmp(name, "Contents") == 0)
		end_object(parser);
	else if (strcmp(name, "IsTruncated") == 0)
		parser->page->is_truncated = strcasecmp(value, "true") == 0;
	else if (strcmp(name, "NextContinuationToken") == 0 && *value)
		keep(parser, &parser->page->token, value);
	else if (strcmp(name, "EncodingType") == 0)
		parser->is_encoded = strcmp(value, "url") == 0;
}

int list_page_parse(const char *text, size_t length, struct list_page *page)
{
	struct parser parser = {.page = page};

	*page = (struct list_page){0};
	if (!xml_read(text, length, visit, &parser) || !parser.is_listing)
		parser.status = -EBADMSG;
	free(parser.object.key);
	for (size_t i = 0; parser.status == 0 && i < page->objects.count; i++) {
		struct listed_object *object = &page->objects.items[i];

		object->key_bytes = strlen(object->key);
		if (parser.is_encoded && !http_unescape_form(object->key, &object->key_bytes))
			parser.status = -ENOMEM;
	}
	return parser.status;
}

void list_page_release(struct list_page *page)
{
	for (size_t i = 0; i < page->objects.count; i++)
		free(page->objects.items[i].key);
	free(page->objects.items);
	free(page->token);
}
