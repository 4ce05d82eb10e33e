#include "cli/settings.h"

#include <ctype.h>
#include <fnmatch.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <string.h>
#include <strings.h>
#include <sys/statvfs.h>

#include "base/ini.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/size.h"
#include "base/text.h"
#include "cache/budget.h"

#define MAX_KEY_BYTES 64
#define YES "yes|on|true|1"
#define NO "no|off|false|0"

/* One value on its way into one field. */
struct assignment {
	struct settings *settings;
	const char *folder; /* where a relative path starts; NULL for the working folder */
	const char *value;
	bool is_default;
	void *field;
	struct error *error;
};

/* Puts @text, which is NULL if memory was short, into @field. The settings will free it. */
static int keep(struct settings *settings, char *text, const char **field, struct error *error)
{
	if (!text || array_push(&settings->strings, text) < 0) {
		free(text);
		return error_no_memory(error);
	}
	*field = text;
	return 0;
}

static int expected(const struct assignment *to, const char *what)
{
	return error_say(to->error, -EINVAL, "expected %s, not '%s'", what, to->value);
}

static bool is_one_of(const struct assignment *to, const char *pattern)
{
	return fnmatch(pattern, to->value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static int set_switch(const struct assignment *to)
{
	*(bool *)to->field = is_one_of(to, "@(" YES ")");
	return is_one_of(to, "@(" YES "|" NO ")") ? 0 : expected(to, "yes or no");
}

static int set_opposite(const struct assignment *to)
{
	int status = set_switch(to);

	*(bool *)to->field = !*(bool *)to->field;
	return status;
}

static int set_text(const struct assignment *to)
{
	*(const char **)to->field = NULL;
	if (to->is_default || *to->value == '\0')
		return 0;
	return keep(to->settings, strdup(to->value), to->field, to->error);
}

static int set_addressing(const struct assignment *to)
{
	return is_one_of(to, "@(auto|path|virtual)") ? set_text(to)
	                                             : expected(to, "auto, path or virtual");
}

static int set_storage(const struct assignment *to)
{
	*(enum storage_setting *)to->field = is_one_of(to, "disk")       ? STORAGE_IS_DISK
	                                     : is_one_of(to, "parallel") ? STORAGE_IS_PARALLEL
	                                                                 : STORAGE_AUTO;
	return is_one_of(to, "@(auto|disk|parallel)") ? 0 : expected(to, "auto, disk or parallel");
}

static int set_fuse(const struct assignment *to)
{
	*(enum fuse_setting *)to->field = to->is_default                ? FUSE_AUTO
	                                  : is_one_of(to, "@(" YES ")") ? FUSE_ALWAYS
	                                                                : FUSE_NEVER;
	return is_one_of(to, "@(auto|" YES "|" NO ")") ? 0 : expected(to, "auto, yes or no");
}

static int set_listing(const struct assignment *to)
{
	*(enum listing_setting *)to->field = is_one_of(to, "source")   ? LISTING_AS_SOURCE
	                                     : is_one_of(to, "sorted") ? LISTING_SORTED
	                                                               : LISTING_AUTO;
	return is_one_of(to, "@(auto|sorted|source)") ? 0 : expected(to, "auto, sorted or source");
}

static int set_role(const struct assignment *to)
{
	return is_one_of(to, "@(none|container|instance)")
	               ? set_text(to)
	               : expected(to, "none, container or instance");
}

static int set_path(const struct assignment *to)
{
	char *path = NULL;

	if (to->is_default || *to->value == '\0')
		return set_text(to);
	if (is_one_of(to, "@(" YES "|" NO
	                  "|none|null|disabled|auto|default|sys@(tem|log)|std@(out|err)|-)"))
		return error_say(
			to->error, -EINVAL,
			"'%s' is no path: leave the value empty for the default, or write ./%s",
			to->value, to->value);

	int status = path_resolve(to->value, to->folder, &path, to->error);

	return status < 0 ? status : keep(to->settings, path, to->field, to->error);
}

/* Each adds one, and the default takes them all away. */
static int set_layer(const struct assignment *to)
{
	const char **layers = to->field, *before = *layers ?: "";
	size_t count = 0;

	for (const char *end = before; (end = strchr(end, '\n')); end++)
		count++;

	int status = store_is_url(to->value) ? set_text(to) : set_path(to);

	if (status < 0 || !*layers)
		return status;
	if (strchr(*layers, '\n') || count == MAX_GIVEN_LAYERS)
		return error_say(to->error, -EINVAL,
		                 "there may be %d layers, with no line break in their names",
		                 MAX_GIVEN_LAYERS);
	return keep(to->settings, text_format("%s%s\n", before, *layers), layers, to->error);
}

static int set_memory(const struct assignment *to)
{
	uint64_t *bytes = to->field;

	*bytes = 0;
	if (to->is_default)
		return 0;
	if (size_parse(to->value, memory_measure().limit_bytes, bytes) < 0)
		return expected(to, "auto or a size such as 512M, 1.5G or 25%");
	if (*bytes < MIN_BUDGET_BYTES)
		return error_say(to->error, -EINVAL, "'%s' is %s, and the least is %s", to->value,
		                 size_format(*bytes).text, size_format(MIN_BUDGET_BYTES).text);
	return 0;
}

static int set_part_size(const struct assignment *to)
{
	uint64_t *bytes = to->field;

	*bytes = 0;
	if (to->is_default ||
	    (size_parse(to->value, 0, bytes) == 0 && *bytes >= 5 * MIB && *bytes <= 5 * GIB))
		return 0;
	return expected(to, "auto or a size from 5M to 5G");
}

static int set_cache_size(const struct assignment *to)
{
	uint64_t bytes;

	if (!to->is_default &&
	    (size_parse(to->value, (uint64_t)1 << 40, &bytes) < 0 || bytes < MIB))
		return expected(to, "auto or a size from 1M up, such as 200G or 25%");
	return set_text(to);
}

/* Gives what follows the digits, or NULL if there are none or too many. */
static const char *parse_number(const char *text, uint32_t *number)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 10);

	*number = (uint32_t)value;
	return isdigit((unsigned char)*text) && value < UINT32_MAX ? end + strspn(end, " ") : NULL;
}

static int set_seconds(const struct assignment *to)
{
	static const struct {
		const char *name;
		unsigned seconds;
	} units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
	uint32_t count;
	const char *unit = parse_number(to->value, &count);

	for (size_t i = 0; unit && count > 0 && i < ARRAY_SIZE(units); i++)
		if (strcasecmp(unit, units[i].name) == 0 &&
		    !__builtin_mul_overflow(count, units[i].seconds, (unsigned *)to->field))
			return 0;
	return expected(to, "a time from 1s up, such as 30s, 5m or 1h");
}

/* False if the value is a name. */
static bool set_id(const struct assignment *to, uint32_t own_id)
{
	const char *rest = parse_number(to->value, to->field);

	if (to->is_default)
		*(uint32_t *)to->field = own_id;
	return to->is_default || (rest && !*rest);
}

static int set_user(const struct assignment *to)
{
	if (set_id(to, getuid()))
		return 0;

	const struct passwd *user = getpwnam(to->value);

	if (!user)
		return expected(to, "a user's name or number");
	*(uint32_t *)to->field = user->pw_uid;
	return 0;
}

static int set_group(const struct assignment *to)
{
	if (set_id(to, getgid()))
		return 0;

	const struct group *group = getgrnam(to->value);

	if (!group)
		return expected(to, "a group's name or number");
	*(uint32_t *)to->field = group->gr_gid;
	return 0;
}

#define FIELD(member) offsetof(struct settings, member)

static const struct setting {
	const char *key;
	int (*set)(const struct assignment *to);
	size_t field;
	const char *default_value; /* as the docs print it; a text or a path is then NULL */
} table[] = {
	{"memory", set_memory, FIELD(mount.source.memory_bytes), "auto"},
	{"cache_dir", set_path, FIELD(mount.source.store.cache_dir), "none"},
	{"cache_size", set_cache_size, FIELD(cache_size), "auto"},
	{"changes", set_path, FIELD(mount.source.changes), "none"},
	{"layer", set_layer, FIELD(mount.source.layers), "none"},
	{"storage", set_storage, FIELD(mount.storage), "auto"},
	{"listing", set_listing, FIELD(mount.listing), "auto"},
	{"relist", set_switch, FIELD(mount.source.relists), "no"},
	{"fuse", set_fuse, FIELD(mount.fuse), "auto"},
	{"dry_run", set_switch, FIELD(mount.allows_dry_runs), "yes"},
	{"patience", set_seconds, FIELD(mount.source.store.patience_s), "2m"},
	{"ca_bundle", set_path, FIELD(mount.source.store.ca_bundle), "auto"},
	{"bearer_token_file", set_path, FIELD(mount.source.store.bearer_token_file), "none"},
	{"s3_endpoint", set_text, FIELD(mount.source.store.s3.endpoint), "none"},
	{"s3_region", set_text, FIELD(mount.source.store.s3.region), "none"},
	{"s3_profile", set_text, FIELD(mount.source.store.s3.profile), "none"},
	{"s3_addressing", set_addressing, FIELD(mount.source.store.s3.addressing), "auto"},
	{"s3_anonymous", set_switch, FIELD(mount.source.store.s3.anonymous), "no"},
	{"s3_requester_pays", set_switch, FIELD(mount.source.store.s3.requester_pays), "no"},
	{"s3_range_cache", set_text, FIELD(mount.source.store.s3.range_cache), "none"},
	{"s3_part_size", set_part_size, FIELD(mount.source.store.s3.part_bytes), "auto"},
	{"s3_role", set_role, FIELD(mount.source.store.s3.role), "none"},
	{"s3_role_address", set_text, FIELD(mount.source.store.s3.role_address), "auto"},
	{"io_uring", set_opposite, FIELD(mount.source.store.no_io_uring), "yes"},
	{"predict", set_switch, FIELD(mount.predict), "yes"},
	{"zero_message_open", set_switch, FIELD(mount.zero_message_open), "yes"},
	{"allow_other", set_switch, FIELD(mount.allow_other), "no"},
	{"uid", set_user, FIELD(mount.uid), "auto"},
	{"gid", set_group, FIELD(mount.gid), "auto"},
	{"log_file", set_path, FIELD(mount.log_file), "syslog"},
	{"trace_file", set_path, FIELD(mount.trace_file), "none"},
};

/* What mount(8), fstab and mount.fuse pass along, and means nothing here. */
#define IGNORED_OPTIONS                                                                            \
	"?(rw|ro|defaults|?(no)auto|nofail|_netdev|?(no)user?(s|=*)|owner|group|[xX]-*|comment=*|" \
	"?(a|dir)sync|?(no)?(rel|strict|dir)atime|?(no)lazytime|silent|loud|nonempty|dev|suid)"

#define FUSE_OPTIONS                                                                     \
	"@(auto_unmount|allow_root|default_permissions|nosuid|nodev|?(no)exec|fsname=*|" \
	"?(fs|def|root)context=*)"

static char fold(char letter)
{
	return letter == '-' || letter == ' ' ? '_' : (char)tolower((unsigned char)letter);
}

/* Edits that turn @typed into @key, whatever its case and its way of joining words. */
static size_t distance(const char *typed, const char *key)
{
	size_t row[MAX_KEY_BYTES + 1], length = strnlen(key, MAX_KEY_BYTES);

	for (size_t i = 0; i <= length; i++)
		row[i] = i;
	for (; *typed; typed++) {
		size_t diagonal = row[0]++;

		for (size_t i = 1; i <= length; i++) {
			size_t replaced = diagonal + (fold(*typed) == key[i - 1] ? 0 : 2);

			diagonal = row[i];
			row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
		}
	}
	return row[length];
}

static const struct setting *nearest_setting(const char *key)
{
	const struct setting *nearest = table;

	for (size_t i = 0; i < ARRAY_SIZE(table); i++)
		if (strcmp(key, table[i].key) == 0)
			return &table[i];
	/* In proportion to length, or the shortest key would be nearest to everything. */
	for (const struct setting *row = table; row < table + ARRAY_SIZE(table); row++)
		if (distance(key, row->key) * (strlen(key) + strlen(nearest->key)) <
		    distance(key, nearest->key) * (strlen(key) + strlen(row->key)))
			nearest = row;
	return nearest;
}

/* A bare key has no @value. */
static int assign(struct settings *settings, const char *folder, const char *key, const char *value,
                  struct error *error)
{
	const struct setting *setting = nearest_setting(key);
	struct assignment to = {
		.settings = settings,
		.folder = folder,
		.value = value ? value : "yes",
		.is_default = value && strcasecmp(value, setting->default_value) == 0,
		.field = (char *)settings + setting->field,
		.error = error,
	};

	if (distance(key, setting->key) > 0)
		return error_say(error, -EINVAL, "unknown setting '%s'; the nearest is '%s'", key,
		                 setting->key);
	if (!value && setting->set != set_switch && setting->set != set_opposite)
		return error_say(error, -EINVAL, "%s needs a value", setting->key);

	int status = setting->set(&to);

	if (status < 0)
		error_prefix(error, "%s", setting->key);
	return status;
}

static int load_line(struct settings *settings, const char *folder, const char *section,
                     const struct ini_line *line, struct error *error)
{
	const char *value = line->value ? ini_strip_value(line->value) : NULL;

	if (!line->value)
		return error_say(error, -EINVAL, "expected KEY = VALUE");
	if (strcasecmp(section, "stridefs") != 0)
		return error_say(error, -EINVAL,
		                 "%s is under [%s], but the only section is [stridefs]", line->name,
		                 section);
	if (!value)
		return error_say(error, -EINVAL, "the quotes do not enclose the value of %s",
		                 line->name);
	return assign(settings, folder, line->name, value, error);
}

static int load_file(struct settings *settings, const char *path, struct error *error)
{
	AUTO_INI ini = {0};
	AUTO_FREE char *resolved = realpath(path, NULL);
	const char *folder = resolved ? dirname(resolved) : NULL, *section = "stridefs";
	int status = ini_read(path, &ini, error);

	for (size_t i = 0; status == 0 && i < ini.lines.count; i++) {
		const struct ini_line *line = &ini.lines.items[i];

		if (line->is_title)
			section = line->name;
		else if ((status = load_line(settings, folder, section, line, error)) < 0)
			error_prefix(error, "%s:%d", path, line->number);
	}
	return status == -EINVAL ? -EBADMSG : status;
}

static int load_standard_files(struct settings *settings, struct error *error)
{
	const char *config = getenv("XDG_CONFIG_HOME");
	AUTO_FREE char *user_file = NULL;
	int status = 0;

	if (config && *config == '/')
		user_file = text_format("%s/stridefs/stridefs.conf", config);
	else
		path_resolve("~/.config/stridefs/stridefs.conf", NULL, &user_file, NULL);

	const char *paths[] = {SYSCONFDIR "/stridefs.conf", user_file};

	for (size_t i = 0; status == 0 && i < ARRAY_SIZE(paths); i++)
		if (paths[i] && access(paths[i], F_OK) == 0)
			status = load_file(settings, paths[i], error);
	return status;
}

/* Removes the quotes and backslashes that protect commas, in place. */
static char *unescape(char *text)
{
	char *out = text;

	for (const char *in = text; *in; in++) {
		if (*in == '\\' && in[1])
			*out++ = *++in;
		else if (*in != '"')
			*out++ = *in;
	}
	*out = '\0';
	return text;
}

static int load_option(struct settings *settings, char *option, struct error *error)
{
	const char **passed = &settings->mount.fuse_options;

	if (fnmatch(IGNORED_OPTIONS, option, FNM_EXTMATCH) == 0)
		return 0;
	if (fnmatch(FUSE_OPTIONS, option, FNM_EXTMATCH) == 0)
		return keep(settings,
		            *passed ? text_format("%s,%s", *passed, option) : strdup(option),
		            passed, error);

	char *value = unescape(option);
	const char *key = strsep(&value, "=");
	int status = assign(settings, NULL, key, value, error);

	if (status < 0)
		error_prefix(error, "-o");
	return status;
}

static int load_option_list(struct settings *settings, const char *list, struct error *error)
{
	while (*list) {
		const char *start = list += strspn(list, " ");

		for (bool quoted = false; *list && (quoted || *list != ','); list++) {
			quoted ^= *list == '"';
			list += *list == '\\' && list[1];
		}

		AUTO_FREE char *option = strndup(start, list - start);
		int status = option ? load_option(settings, option, error) : error_no_memory(error);

		if (status < 0)
			return status;
		list += *list == ',';
	}
	return 0;
}

/* A percentage is of the file system that holds cache_dir, or that will once it is made. */
static int resolve_cache_size(struct settings *settings, struct error *error)
{
	struct store_options *store = &settings->mount.source.store;
	struct statvfs disk = {0};

	if (!settings->cache_size || !store->cache_dir)
		return 0;

	AUTO_FREE char *copy = strdup(store->cache_dir);
	char *folder = copy;

	if (!folder)
		return error_no_memory(error);
	while (statvfs(folder, &disk) < 0 && strlen(folder) > 1)
		folder = dirname(folder);
	return size_parse(settings->cache_size, (uint64_t)disk.f_blocks * disk.f_frsize,
	                  &store->cache_bytes);
}

int settings_load(struct settings *settings, const struct given_option *options, size_t count,
                  struct error *error)
{
	int status = 0;

	for (size_t i = 0; status == 0 && i < ARRAY_SIZE(table); i++)
		status = assign(settings, NULL, table[i].key, table[i].default_value, error);
	if (status == 0)
		status = load_standard_files(settings, error);
	for (size_t i = 0; status == 0 && i < count; i++)
		if (options[i].key == 'c')
			status = load_file(settings, options[i].value, error);
	for (size_t i = 0; status == 0 && i < count; i++)
		if (options[i].key == 'o')
			status = load_option_list(settings, options[i].value, error);
	return status < 0 ? status : resolve_cache_size(settings, error);
}

/* NULL if the setting is no string. */
static const char **text_field(const struct settings *settings, const struct setting *setting)
{
	bool is_text = setting->set == set_text || setting->set == set_path ||
	               setting->set == set_addressing || setting->set == set_role ||
	               setting->set == set_layer;

	return is_text ? (const char **)((char *)settings + setting->field) : NULL;
}

void settings_write(const struct settings *settings, FILE *stream)
{
	fwrite(&settings->mount, sizeof(settings->mount), 1, stream);
	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		const char **field = text_field(settings, &table[i]);

		if (field && *field)
			fwrite(*field, strlen(*field) + 1, 1, stream);
	}
}

int settings_read(struct settings *settings, FILE *stream, struct error *error)
{
	int status = fread(&settings->mount, sizeof(settings->mount), 1, stream) == 1
	                     ? 0
	                     : error_say(error, -EPIPE, "the settings did not arrive");

	settings->mount.fuse_options = NULL;
	for (size_t i = 0; status == 0 && i < ARRAY_SIZE(table); i++) {
		const char **field = text_field(settings, &table[i]);

		if (field && *field)
			status = keep(settings, text_read_string(stream), field, error);
	}
	return status;
}

void settings_release(struct settings *settings)
{
	for (size_t i = 0; i < settings->strings.count; i++)
		free(settings->strings.items[i]);
	free(settings->strings.items);
	*settings = (struct settings){0};
}
