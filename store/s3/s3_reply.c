#include "store/s3/s3_reply.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#define MAX_CODE_BYTES 48

bool s3_reply_find(const struct http_reply *reply, const char *element, char *text, size_t capacity)
{
	char tag[32];
	int tag_bytes = snprintf(tag, sizeof(tag), "<%s>", element);
	const char *start = strstr(reply->text, tag);
	size_t length = start ? strcspn(start + tag_bytes, "<") : 0;

	*text = '\0';
	if (length == 0 || length >= capacity)
		return false;
	*(char *)mempcpy(text, start + tag_bytes, length) = '\0';
	return true;
}

bool s3_reply_has_code(const struct http_reply *reply, const char *pattern)
{
	char code[MAX_CODE_BYTES];

	return s3_reply_find(reply, "Code", code, sizeof(code)) &&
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

int s3_reply_explain(const struct http_reply *reply, struct error *error)
{
	struct explanation found = {.errno_value = EIO, .text = "the server refuses the request"};
	char code[MAX_CODE_BYTES] = "";

	if (reply->outcome == HTTP_CANCELLED)
		return error_say(error, -ECANCELED, "cancelled");
	if (reply->outcome != HTTP_ANSWERED)
		return error_say(error, -EIO, "%s", reply->failure);

	for (size_t i = ARRAY_SIZE(explanations); i-- > 0;)
		if (explanations[i].code ? s3_reply_has_code(reply, explanations[i].code)
		                         : reply->status == explanations[i].status)
			found = explanations[i];
	if (s3_reply_has_code(reply, "+([a-zA-Z.])"))
		s3_reply_find(reply, "Code", code, sizeof(code));
	return error_say(error, -found.errno_value, "%s (HTTP %ld%s%s)", found.text, reply->status,
	                 *code ? " " : "", code);
}
