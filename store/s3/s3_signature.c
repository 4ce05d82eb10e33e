#include "store/s3/s3_signature.h"

#include <assert.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define HEX_BYTES (2 * SHA256_DIGEST_LENGTH + 1)
#define MAX_NAME_BYTES 48

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct http_header *)left)->name,
	              ((const struct http_header *)right)->name);
}

/* Sorts the headers, and lists their names. */
static void list_headers(struct http_request *request, char *names)
{
	qsort(request->headers, request->header_count, sizeof(*request->headers), compare_names);
	for (size_t i = 0; i < request->header_count; i++) {
		assert(strlen(request->headers[i].name) < MAX_NAME_BYTES);
		names = stpcpy(stpcpy(names, i > 0 ? ";" : ""), request->headers[i].name);
	}
}

static void format_hex(const uint8_t *digest, char hex[HEX_BYTES])
{
	for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++)
		sprintf(hex + 2 * i, "%02x", digest[i]);
}

/* Hashes the "canonical request". */
static bool hash_request(const struct http_request *request, const char *path, const char *names,
                         const char *payload_hash, char hex[HEX_BYTES])
{
	const char *query = strchrnul(path, '?');
	uint8_t digest[SHA256_DIGEST_LENGTH];
	AUTO_FREE char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return false;
	fprintf(stream, "%s\n%.*s\n%s\n", request->method, (int)(query - path), path,
	        query + !!*query);
	for (size_t i = 0; i < request->header_count; i++)
		fprintf(stream, "%s:%s\n", request->headers[i].name, request->headers[i].value);
	fprintf(stream, "\n%s\n%s", names, payload_hash);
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

bool s3_sign(struct http_request *request, const char *payload_hash, const struct aws_keys *keys,
             const char *region, time_t now)
{
	const char *start = strstr(request->url, "://") + strlen("://"), *path = strchr(start, '/');
	AUTO_FREE char *host = strndup(start, path - start);
	char moment[20], day[12], scope[128], text[256], hex[HEX_BYTES];
	char names[HTTP_MAX_HEADERS * MAX_NAME_BYTES];
	const char *chain[] = {day, region, "s3", "aws4_request", text};
	struct tm utc;

	strftime(moment, sizeof(moment), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &utc));
	strftime(day, sizeof(day), "%Y%m%d", &utc);
	snprintf(scope, sizeof(scope), "%s/%s/s3/aws4_request", day, region);

	if (!host || !http_add_header(request, "host", host) ||
	    !http_add_header(request, "x-amz-content-sha256", payload_hash) ||
	    !http_add_header(request, "x-amz-date", moment) ||
	    !http_add_header(request, "x-amz-security-token", keys->token))
		return false;
	list_headers(request, names);
	if (!hash_request(request, path, names, payload_hash, hex))
		return false;
	snprintf(text, sizeof(text), ALGORITHM "\n%s\n%s\n%s", moment, scope, hex);
	if (!sign_chain(keys->secret_key, chain, ARRAY_SIZE(chain), hex))
		return false;

	AUTO_FREE char *authorization =
		text_format(ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
	                    keys->access_key, scope, names, hex);

	return authorization && http_add_header(request, "authorization", authorization);
}
