/* A file that botocore would read otherwise than it looks is refused: it could mean other keys. */
#include "store/s3/aws_profile.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/ini.h"
#include "base/path.h"

/* The lines under a title. As in Python's configparser, a line is part of a less indented one. */
struct section {
	struct ini_line *title; /* NULL: there is no such section */
	size_t count;
};

struct aws_profile {
	char *name, *folder;
	struct file {
		char *path;
		struct ini ini;
		struct section own, inherited; /* from [DEFAULT] */
	} files[AWS_SECTION_COUNT];
};

static const struct {
	const char *variable, *usual_path;
	const char *kind; /* as in [KIND NAME] */
} places[AWS_SECTION_COUNT] = {
	[AWS_CREDENTIALS] = {"AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", NULL},
	[AWS_SERVICES] = {"AWS_CONFIG_FILE", "~/.aws/config", "services"},
	[AWS_CONFIG] = {"AWS_CONFIG_FILE", "~/.aws/config", "profile"},
	[AWS_SYSTEM_BOTO] = {"BOTO_CONFIG", "/etc/boto.cfg", NULL},
	[AWS_USER_BOTO] = {"BOTO_CONFIG", "~/.boto", NULL},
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

static bool is_title_of(const char *title, const char *kind, const char *name)
{
	if (!kind || strcmp(title, "default") == 0)
		return strcmp(title, name) == 0;
	if (strncmp(title, kind, strlen(kind)) != 0 || strspn(title += strlen(kind), " \t") == 0)
		return false;
	title += strspn(title, " \t");

	size_t length = strlen(title);
	size_t quotes = length > 1 && strchr("\"'", *title) && title[length - 1] == *title;

	return length == strlen(name) + 2 * quotes &&
	       memcmp(title + quotes, name, strlen(name)) == 0;
}

static const char *section_get(struct section section, const char *key)
{
	const struct ini_line *parent = NULL;
	const char *value = NULL, *dot = strchr(key, '.');

	for (size_t i = 1; i <= section.count; i++) {
		const struct ini_line *line = section.title + i;

		if (!parent || line->indent <= parent->indent)
			parent = line;
		if (line == parent ? strcasecmp(line->name, key) == 0
		                   : dot && strlen(parent->name) == (size_t)(dot - key) &&
		                             strncasecmp(parent->name, key, dot - key) == 0 &&
		                             strcasecmp(line->name, dot + 1) == 0)
			value = line->value;
	}
	return value;
}

static bool has_name(const struct ini_line *line, const char *pattern)
{
	return fnmatch(pattern, line->name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A line is never quoted back, since it may be a secret. */
static int refuse(const struct file *file, const struct ini_line *line, const char *cause,
                  struct error *error)
{
	return error_say(error, -EBADMSG, "%s:%d: %s", file->path, line->number, cause);
}

/* Of [default] and [profile default], the later one counts. */
static int find_section(const struct file *file, const char *kind, const char *name,
                        struct section *section, struct error *error)
{
	const struct ini_line *parent = NULL;
	bool is_inside = false;

	for (size_t i = 0; i < file->ini.lines.count; i++) {
		struct ini_line *line = &file->ini.lines.items[i];

		if (line->is_title && (is_inside = is_title_of(line->name, kind, name))) {
			if (section->title && strcmp(section->title->name, line->name) == 0)
				return refuse(file, line, "this section is given twice", error);
			*section = (struct section){.title = line};
			parent = NULL;
		}
		if (i == 0 && !line->is_title)
			return refuse(file, line, "expected a [section] first", error);
		if (line->is_title || !is_inside)
			continue;
		if (!parent || line->indent <= parent->indent)
			parent = line;
		else if (*parent->value)
			return refuse(file, line, "the indent makes this part of the value above",
			              error);
		if (!line->value)
			return refuse(file, line, "expected KEY = VALUE", error);
		if (line == parent &&
		    has_name(line, "@(aws_access_key_id|role_arn|credential_process)") &&
		    section_get(*section, line->name))
			return refuse(file, line, "this key is given twice", error);
		section->count++;

		/* The shell reads a command's quotes, and a secret may hold " #". */
		if (!has_name(line, "credential_process") &&
		    (!has_name(line, "aws_secret_access_key") || strchr("\"'", *line->value)))
			line->value = ini_strip_value(line->value) ?: line->value;
	}
	return 0;
}

static int read_section(struct aws_profile *profile, enum aws_section which, const char *name,
                        struct error *error)
{
	struct file *file = &profile->files[which];
	const char *path =
		FIRST_OF(aws_environment(places[which].variable), places[which].usual_path);
	int status = path_resolve(path, profile->folder, &file->path, error);

	if (status == -EINVAL)
		error_prefix(error, "%s", places[which].variable);
	/* As for the AWS tools, a file in a closed folder is absent: HOME may be another user's. */
	if (status == -ENOENT || (status == 0 && access(file->path, F_OK) < 0))
		return 0;
	if (status == 0)
		status = ini_read(file->path, &file->ini, error);
	if (status == 0)
		status = find_section(file, places[which].kind, name, &file->own, error);
	if (status == 0 && file->own.title)
		status = find_section(file, NULL, "DEFAULT", &file->inherited, error);
	return status;
}

static int load(const char *name, const char *folder, struct aws_profile **out, struct error *error)
{
	AUTO(aws_profile) profile = calloc(1, sizeof(*profile));

	if (!profile || !(profile->name = strdup(name)) ||
	    (folder && !(profile->folder = strdup(folder))))
		return error_no_memory(error);

	const struct file *config = &profile->files[AWS_CONFIG];
	const struct file *credentials = &profile->files[AWS_CREDENTIALS];
	int status = read_section(profile, AWS_CONFIG, name, error);

	if (status == 0)
		status = read_section(profile, AWS_CREDENTIALS, name, error);
	if (status == 0 && aws_profile_get(profile, "services"))
		status = read_section(profile, AWS_SERVICES, aws_profile_get(profile, "services"),
		                      error);
	if (status < 0)
		return status;
	if (!config->own.title && !credentials->own.title && strcmp(name, "default") != 0)
		return error_say(error, -EINVAL, "there is no profile '%s' in %s or %s", name,
		                 FIRST_OF(config->path, "~/.aws/config"),
		                 FIRST_OF(credentials->path, "~/.aws/credentials"));
	/* These are more often gsutil's, and their faults are none of our business. */
	read_section(profile, AWS_SYSTEM_BOTO, "Credentials", NULL);
	read_section(profile, AWS_USER_BOTO, "Credentials", NULL);
	*out = TAKE(profile);
	return 0;
}

int aws_profile_load(const char *name, struct aws_profile **out, struct error *error)
{
	AUTO_FREE char *folder = getcwd(NULL, 0);
	const char *usual = aws_environment("AWS_PROFILE");
	const char *older = aws_environment("AWS_DEFAULT_PROFILE");

	if (!name && usual && older && strcmp(usual, older) != 0)
		return error_say(error, -EINVAL,
		                 "AWS_PROFILE and AWS_DEFAULT_PROFILE differ, and the AWS tools "
		                 "disagree on which wins: unset one, or set s3_profile");
	return load(FIRST_OF(name, usual, older, "default"), folder, out, error);
}

int aws_profile_reload(const struct aws_profile *profile, struct aws_profile **out,
                       struct error *error)
{
	return load(profile->name, profile->folder, out, error);
}

void aws_profile_free(struct aws_profile *profile)
{
	if (!profile)
		return;
	for (size_t i = 0; i < AWS_SECTION_COUNT; i++) {
		free(profile->files[i].path);
		ini_release(&profile->files[i].ini);
	}
	free(profile->name);
	free(profile->folder);
	free(profile);
}

const char *aws_profile_name(const struct aws_profile *profile)
{
	return profile->name;
}

const char *aws_profile_folder(const struct aws_profile *profile)
{
	return profile->folder;
}

const char *aws_profile_get_in(const struct aws_profile *profile, enum aws_section section,
                               const char *key)
{
	const struct file *file = &profile->files[section];

	return FIRST_OF(section_get(file->own, key), section_get(file->inherited, key));
}

const char *aws_profile_get(const struct aws_profile *profile, const char *key)
{
	const char *value = FIRST_OF(aws_profile_get_in(profile, AWS_CREDENTIALS, key),
	                             aws_profile_get_in(profile, AWS_SERVICES, key),
	                             aws_profile_get_in(profile, AWS_CONFIG, key));

	return value && *value ? value : NULL;
}
