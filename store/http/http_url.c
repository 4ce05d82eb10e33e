#include <ctype.h>
#include <curl/curl.h>
#include <fnmatch.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "store/http/http.h"

#define AUTO_URL __attribute__((cleanup(free_url))) CURLU *

static void free_url(CURLU **url)
{
	curl_url_cleanup(*url);
}

/* NULL if @text is malformed, which libcurl's other calls accept. */
static CURLU *parse(const char *text)
{
	CURLU *url = curl_url();

	if (strchr(text, ' ') || curl_url_set(url, CURLUPART_URL, text, CURLU_PATH_AS_IS))
		curl_url_cleanup(TAKE(url));
	return url;
}

static char *copy_part(CURLU *url, CURLUPart part)
{
	unsigned flags = part == CURLUPART_URL ? CURLU_NO_DEFAULT_PORT : CURLU_URLDECODE;
	char *text = NULL, *copy;

	curl_url_get(url, part, &text, flags);
	copy = text ? strdup(text) : NULL;
	curl_free(text);
	return copy;
}

bool http_is_url(const char *text)
{
	return fnmatch("http?(s)://*", text, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

char *http_url_without_secrets(const char *text)
{
	char *url = http_url_without_login(text, NULL);

	if (url)
		url[strcspn(url, "?#")] = '\0';
	return url;
}

char *http_url_without_login(const char *text, char **login)
{
	AUTO_URL url = parse(text);
	AUTO_FREE char *user = copy_part(url, CURLUPART_USER);
	AUTO_FREE char *password = copy_part(url, CURLUPART_PASSWORD);

	if (login)
		*login = user || password ? text_format("%s:%s", user ?: "", password ?: "") : NULL;
	curl_url_set(url, CURLUPART_USER, NULL, 0);
	curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
	return copy_part(url, CURLUPART_URL);
}

char *http_url_resolve(const char *base, const char *reference)
{
	AUTO_URL url = parse(base);
	AUTO_FREE char *encoded = http_escape_except(reference, "%:/?#[]@!$&'()*+,;=");

	if (!encoded || curl_url_set(url, CURLUPART_URL, encoded, 0))
		return NULL;
	return copy_part(url, CURLUPART_URL);
}

char *http_escape_except(const char *text, const char *kept)
{
	char *escaped = malloc(3 * strlen(text) + 1), *out = escaped;

	if (!escaped)
		return NULL;
	for (const unsigned char *in = (const unsigned char *)text; *in; in++) {
		if ((isascii(*in) && isalnum(*in)) || strchr("-._~", *in) || strchr(kept, *in))
			*out++ = *in;
		else
			out += sprintf(out, "%%%02X", *in);
	}
	*out = '\0';
	return escaped;
}

char *http_escape(const char *text)
{
	return http_escape_except(text, "");
}

bool http_unescape_form(char *text, size_t *length)
{
	int bytes = 0;

	for (char *plus = text; (plus = strchr(plus, '+'));)
		*plus = ' ';

	char *decoded = curl_easy_unescape(NULL, text, 0, &bytes);

	if (!decoded)
		return false;
	memcpy(text, decoded, bytes + 1);
	*length = bytes;
	curl_free(decoded);
	return true;
}
