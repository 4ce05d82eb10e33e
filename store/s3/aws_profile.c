/* inih cannot read these files: it cuts a session token short, and knows no nested keys. */
#include "store/s3/aws_profile.h"

#include <ctype.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct pair {
	char *key, *value;
};

struct aws_profile {
	char *name;
	char *config_path, *credentials_path;
	bool exists;
	ARRAY(struct pair) pairs; /* later ones win */
};

struct parser {
	struct aws_profile *profile;
	const char *kind, *name; /* of the section wanted; a NULL kind is written [name] */
	bool is_in_section;
	char parent[64]; /* the key above that had no value */
	size_t parent_indent;
};

const char *aws_environment(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : NULL;
}

const char *aws_first_of(const char *const *choices, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (choices[i])
			return choices[i];
	return NULL;
}

static char *trim(char *text)
{
	size_t length;

	text += strspn(text, " \t");
	for (length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]);)
		text[--length] = '\0';
	return text;
}

static char *unquote(char *text)
{
	size_t length = strlen(text);

	if (length < 2 || !strchr("\"'", *text) || strchr(text + 1, *text) != text + length - 1)
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

static bool is_wanted_section(const struct parser *parser, char *title)
{
	size_t kind_bytes = parser->kind ? strlen(parser->kind) : 0;

	if (parser->kind && strcmp(title, "default") != 0) {
		if (strncmp(title, parser->kind, kind_bytes) != 0 ||
		    !isblank((unsigned char)title[kind_bytes]))
			return false;
		title = trim(title + kind_bytes);
	}
	return strcmp(unquote(title), parser->name) == 0;
}

static int add_pair(struct parser *parser, const char *key, const char *value)
{
	struct pair pair = {
		.key = text_format("%s%s%s", parser->parent, *parser->parent ? "." : "", key),
		.value = strdup(value),
	};

	if (pair.key && pair.value && array_push(&parser->profile->pairs, pair) == 0)
		return 0;
	free(pair.key);
	free(pair.value);
	return -ENOMEM;
}

static int parse_line(struct parser *parser, char *line)
{
	size_t indent = strspn(line, " \t");
	char *value = trim(line);

	if (*value == '[') {
		value[strcspn(value, "]")] = '\0';
		parser->is_in_section = is_wanted_section(parser, trim(value + 1));
		parser->profile->exists |= parser->is_in_section;
		*parser->parent = '\0';
		return 0;
	}
	if (!parser->is_in_section || strchr("#;", *value))
		return 0;

	const char *key = trim(strsep(&value, "=:"));

	if (!value)
		return -EBADMSG;
	if (indent <= parser->parent_indent)
		*parser->parent = '\0';
	value = unquote(trim(value));
	if (*value || *parser->parent)
		return add_pair(parser, key, value);
	snprintf(parser->parent, sizeof(parser->parent), "%s", key);
	parser->parent_indent = indent;
	return 0;
}

static int read_section(struct aws_profile *profile, const char *path, const char *kind,
                        const char *name, struct error *error)
{
	struct parser parser = {.profile = profile, .kind = kind, .name = name};
	AUTO_FREE char *line = NULL;
	int status = 0, number = 0;

	/* As for the AWS tools, a file in a closed folder is absent: HOME may be another user's. */
	if (access(path, F_OK) < 0)
		return 0;
	FILE *file = fopen(path, "re");

	if (!file)
		return error_set(error, -errno, "cannot open %s", path);
	for (size_t capacity = 0; status == 0 && getline(&line, &capacity, file) >= 0; number++)
		status = parse_line(&parser, line + (strncmp(line, BYTE_ORDER_MARK, 3) ? 0 : 3));
	if (status == 0 && ferror(file))
		status = -errno;
	fclose(file);
	if (status == -EBADMSG)
		return error_say(error, status, "%s:%d: expected KEY = VALUE", path, number);
	return status < 0 ? error_set(error, status, "cannot read %s", path) : 0;
}

static int read_files(struct aws_profile *profile, struct error *error)
{
	int status = read_section(profile, profile->config_path, "profile", profile->name, error);
	const char *services = aws_profile_get(profile, "services");

	if (status == 0 && services)
		status = read_section(profile, profile->config_path, "services", services, error);
	if (status == 0)
		status = read_section(profile, profile->credentials_path, NULL, profile->name,
		                      error);
	if (status == 0 && !profile->exists && strcmp(profile->name, "default") != 0)
		return error_say(error, -EINVAL, "there is no profile '%s' in %s or %s",
		                 profile->name, profile->config_path, profile->credentials_path);
	return status;
}

static int load(const char *name, const char *config_path, const char *credentials_path,
                struct aws_profile **out, struct error *error)
{
	AUTO(aws_profile) profile = calloc(1, sizeof(*profile));

	if (!profile || !config_path || !credentials_path || !(profile->name = strdup(name)) ||
	    !(profile->config_path = strdup(config_path)) ||
	    !(profile->credentials_path = strdup(credentials_path)))
		return error_no_memory(error);

	int status = read_files(profile, error);

	if (status == 0)
		*out = TAKE(profile);
	return status;
}

static char *absolute_path(const char *variable, const char *usual_path)
{
	const char *path = FIRST_OF(aws_environment(variable), usual_path);

	if (strncmp(path, "~/", 2) == 0) {
		const char *home = aws_environment("HOME");
		const struct passwd *user = home ? NULL : getpwuid(getuid());

		return text_format("%s%s", user ? user->pw_dir : FIRST_OF(home, ""), path + 1);
	}
	AUTO_FREE char *folder = *path == '/' ? NULL : getcwd(NULL, 0);

	return folder ? text_format("%s/%s", folder, path) : strdup(path);
}

int aws_profile_load(const char *name, struct aws_profile **out, struct error *error)
{
	AUTO_FREE char *config = absolute_path("AWS_CONFIG_FILE", "~/.aws/config");
	AUTO_FREE char *credentials =
		absolute_path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");

	name = FIRST_OF(name, aws_environment("AWS_PROFILE"),
	                aws_environment("AWS_DEFAULT_PROFILE"), "default");
	return load(name, config, credentials, out, error);
}

int aws_profile_reload(const struct aws_profile *profile, struct aws_profile **out,
                       struct error *error)
{
	return load(profile->name, profile->config_path, profile->credentials_path, out, error);
}

void aws_profile_free(struct aws_profile *profile)
{
	if (!profile)
		return;
	for (size_t i = 0; i < profile->pairs.count; i++) {
		free(profile->pairs.items[i].key);
		free(profile->pairs.items[i].value);
	}
	free(profile->pairs.items);
	free(profile->name);
	free(profile->config_path);
	free(profile->credentials_path);
	free(profile);
}

const char *aws_profile_name(const struct aws_profile *profile)
{
	return profile->name;
}

const char *aws_profile_get(const struct aws_profile *profile, const char *key)
{
	for (size_t i = profile->pairs.count; i-- > 0;) {
		const struct pair *pair = &profile->pairs.items[i];

		if (strcasecmp(pair->key, key) == 0)
			return *pair->value ? pair->value : NULL;
	}
	return NULL;
}
