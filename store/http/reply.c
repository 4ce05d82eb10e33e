#include "store/http/reply.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "store/http/xml.h"

#define MAX_CODE_BYTES 48
#define MAX_MESSAGE_BYTES 600

struct search {
	const char *element;
	char *text;
	size_t capacity;
	bool is_found;
};

static void visit(void *context, const char *name, UNUSED int depth, const char *value)
{
	struct search *search = context;

	if (!search->text[0] && strcmp(name, search->element) == 0)
		search->is_found = (size_t)snprintf(search->text, search->capacity, "%s", value) <
		                           search->capacity &&
		                   *value;
}

bool reply_find(const char *xml, const char *element, char *text, size_t capacity)
{
	struct search search = {element, text, capacity, false};

	text[0] = '\0';
	xml_read(xml, strlen(xml), visit, &search);
	return search.is_found;
}

bool reply_has_code(const struct http_reply *reply, const char *pattern)
{
	char code[MAX_CODE_BYTES];

	return reply_find(reply->text, "Code", code, sizeof(code)) &&
	       fnmatch(pattern, code, FNM_EXTMATCH) == 0;
}

static const struct explanation {
	const char *code; /* a pattern; NULL for any reply with the status */
	long status;
	int errno_value;
	const char *text;
} explanations[] = {
	{"NoSuchKey", 0, ENOENT, "the bucket has no such key"},
	{"@(NoSuchBucket|InvalidBucketName)", 0, ENOENT, "there is no such bucket"},
	{"InvalidObjectState", 0, EACCES, "the object is in cold storage, and must be restored"},
	{"InvalidAccessKeyId", 0, EACCES, "the store does not know the access key id"},
	{"SignatureDoesNotMatch", 0, EACCES, "the signature is refused; check the secret key"},
	{"@(*Token*|RequestExpired)", 0, EACCES, "the credentials have expired or are invalid"},
	{"RequestTimeTooSkewed", 0, EACCES, "this machine's clock is wrong"},
	{"AuthorizationHeaderMalformed", 0, EINVAL, "the signature is refused; check the region"},
	{"SecondLevelDomainForbidden", 0, EINVAL, "the store needs s3_addressing=virtual"},
	{NULL, 301, EINVAL, "the bucket is served from another endpoint or region"},
	{NULL, 307, EINVAL, "the bucket is served from another endpoint or region"},
	{NULL, 401, EACCES, "access is denied"},
	{NULL, 403, EACCES, "access is denied"},
	{NULL, 404, ENOENT, "the server has no such object"},
	{NULL, 412, ESTALE, "the object has changed"},
	{NULL, 429, EAGAIN, "the server is overloaded"},
	{NULL, 503, EAGAIN, "the server is overloaded or down"},
};

int reply_explain(const struct http_reply *reply, struct error *error)
{
	struct explanation found = {.errno_value = EIO, .text = "the server refuses the request"};
	char code[MAX_CODE_BYTES] = "", message[MAX_MESSAGE_BYTES], pause[64] = "";

	if (reply->outcome != HTTP_ANSWERED)
		return error_say(error, -EIO, "%s", reply->failure);

	for (size_t i = ARRAY_SIZE(explanations); i-- > 0;)
		if (explanations[i].code ? reply_has_code(reply, explanations[i].code)
		                         : reply->status == explanations[i].status)
			found = explanations[i];
	if (reply_has_code(reply, "+([a-zA-Z.])"))
		reply_find(reply->text, "Code", code, sizeof(code));
	reply_find(reply->text, "Message", message, sizeof(message));
	if (!*message && !strchr(reply->text, '<'))
		snprintf(message, sizeof(message), "%.*s", (int)strcspn(reply->text, "\r\n"),
		         reply->text);
	if (reply->retry_after_s > 0)
		snprintf(pause, sizeof(pause), ", and asks for a pause of %" PRIu64 " s",
		         reply->retry_after_s);
	return error_say(error, -found.errno_value, "%s%s (HTTP %ld%s%s%s%s)", found.text, pause,
	                 reply->status, *code ? " " : "", code, *message ? ": " : "", message);
}
