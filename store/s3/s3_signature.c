#include "store/s3/s3_signature.h"

#include <assert.h>
#include <ctype.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/text.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define HEX_BYTES (2 * SHA256_DIGEST_LENGTH + 1)
#define MAX_NAME_BYTES 32

enum {
	HOST,
	DATE,
	TOKEN,
	AUTHORIZATION
};

struct signed_header {
	char name[MAX_NAME_BYTES]; /* in lower case; first, so that strcmp() sorts these */
	const char *value;
};

struct signed_headers {
	struct signed_header items[HTTP_MAX_HEADERS + AUTHORIZATION];
	size_t count;
	char names[(HTTP_MAX_HEADERS + AUTHORIZATION) * MAX_NAME_BYTES];
};

static void add_headers(struct signed_headers *headers, const char *const *lines, size_t count)
{
	for (const char *const *line = lines; line < lines + count; line++) {
		if (!*line)
			continue;
		struct signed_header *header = &headers->items[headers->count++];
		size_t length = strcspn(*line, ":");

		assert(length < MAX_NAME_BYTES && (*line)[length + 1] == ' ');
		for (size_t i = 0; i < length; i++)
			header->name[i] = tolower((*line)[i]);
		header->value = *line + length + strlen(": ");
	}
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(left, right);
}

static void sort_headers(struct signed_headers *headers)
{
	char *end = headers->names;

	qsort(headers->items, headers->count, sizeof(*headers->items), compare_names);
	for (size_t i = 0; i < headers->count; i++)
		end = stpcpy(stpcpy(end, i > 0 ? ";" : ""), headers->items[i].name);
}

static void format_hex(const uint8_t *digest, char hex[HEX_BYTES])
{
	for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
		sprintf(hex + 2 * i, "%02x", digest[i]);
}

/* Hashes the "canonical request". */
static bool hash_request(const char *method, const char *path, const struct signed_headers *headers,
                         const char *payload_hash, char hex[HEX_BYTES])
{
	const char *query = strchrnul(path, '?');
	uint8_t digest[SHA256_DIGEST_LENGTH];
	AUTO_FREE char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return false;
	fprintf(stream, "%s\n%.*s\n%s\n", method, (int)(query - path), path, query + !!*query);
	for (size_t i = 0; i < headers->count; i++)
		fprintf(stream, "%s:%s\n", headers->items[i].name, headers->items[i].value);
	fprintf(stream, "\n%s\n%s", headers->names, payload_hash);
	if (fclose(stream) != 0 || !SHA256((uint8_t *)text, length, digest))
		return false;
	format_hex(digest, hex);
	return true;
}

/* Each text is signed with the signature of the one before. */
static bool sign_chain(const char *secret_key, const char *const *texts, size_t count,
                       char hex[HEX_BYTES])
{
	AUTO_FREE char *first_key = text_format("AWS4%s", secret_key);
	uint8_t digest[SHA256_DIGEST_LENGTH];

	for (size_t i = 0; i < count; i++)
		if (!first_key || !HMAC(EVP_sha256(), i > 0 ? (void *)digest : first_key,
		                        i > 0 ? sizeof(digest) : strlen(first_key),
		                        (const uint8_t *)texts[i], strlen(texts[i]), digest, NULL))
			return false;
	format_hex(digest, hex);
	return true;
}

bool s3_signature_make(struct s3_signature *signature, const struct http_exchange *request,
                       const char *payload_hash, const struct aws_keys *keys, const char *region,
                       time_t now)
{
	const char *host = strstr(request->url, "://") + strlen("://"), *path = strchr(host, '/');
	char **lines = signature->headers;
	char moment[20], day[12], scope[128], text[256], hex[HEX_BYTES];
	struct signed_headers headers = {0};
	struct tm utc;

	strftime(moment, sizeof(moment), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &utc));
	strftime(day, sizeof(day), "%Y%m%d", &utc);
	snprintf(scope, sizeof(scope), "%s/%s/s3/aws4_request", day, region);

	s3_signature_release(signature);
	lines[HOST] = text_format("Host: %.*s", (int)(path - host), host);
	lines[DATE] = text_format("x-amz-date: %s", moment);
	lines[TOKEN] = keys->token ? text_format("x-amz-security-token: %s", keys->token) : NULL;
	if (!lines[HOST] || !lines[DATE] || (keys->token && !lines[TOKEN]))
		return false;
	add_headers(&headers, request->headers, HTTP_MAX_HEADERS);
	add_headers(&headers, (const char *const *)lines, AUTHORIZATION);
	sort_headers(&headers);
	if (!hash_request(request->method, path, &headers, payload_hash, hex))
		return false;

	const char *chain[] = {day, region, "s3", "aws4_request", text};

	snprintf(text, sizeof(text), ALGORITHM "\n%s\n%s\n%s", moment, scope, hex);
	if (sign_chain(keys->secret_key, chain, ARRAY_SIZE(chain), hex))
		lines[AUTHORIZATION] =
			text_format("Authorization: " ALGORITHM
		                    " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
		                    keys->access_key, scope, headers.names, hex);
	return lines[AUTHORIZATION] != NULL;
}

void s3_signature_release(struct s3_signature *signature)
{
	for (size_t i = 0; i < S3_SIGNATURE_HEADERS; i++)
		free(TAKE(signature->headers[i]));
}
