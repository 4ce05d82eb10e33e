#include "pack/warnings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

static const struct {
	const char *plural;
	uint64_t shown;
} kinds[WARNING_KIND_COUNT] = {
	[WARNING_BROKEN_LINK] = {"links that loop or lead nowhere", 10},
	[WARNING_SPECIAL_FILE] = {"special files", 10},
	[WARNING_REPLACED] = {"names that are stored more than once", 10},
	[WARNING_ABSOLUTE_NAME] = {"names that begin with '/'", 1},
	[WARNING_LEGACY_NAME] = {"names that are not UTF-8", 1},
	[WARNING_COMPOSED_NAME] = {"names of a 7z or RAR that are not ASCII", 1},
	[WARNING_IGNORED_BYTES] = {"archives with extra bytes", 10},
	[WARNING_UNKNOWN_PATH] = {"listed paths that are not in the image", 10},
	[WARNING_ODD_KEY] = {"objects that are left out", 20},
	[WARNING_UNREADABLE] = {"paths that cannot be read", 10},
	[WARNING_ADVICE] = {"", UINT64_MAX},
};

/* A name, or with a final '*' the start of one. */
static const char *const clutter[] = {
	".ipynb_checkpoints",
	"__MACOSX",
	"__pycache__",
	".git",
	".DS_Store",
	"._*",
	"Thumbs.db",
	"lost+found",
	".cache",
	".huggingface",
	".dvc",
	".svn",
	".Trash*",
	".Spotlight-V100",
	".fseventsd",
	"@eaDir",
	"$RECYCLE.BIN",
	"System Volume Information",
	"desktop.ini",
};

void warnings_add(struct warnings *warnings, enum warning_kind kind, const char *format, ...)
{
	char text[3 * PATH_MAX];
	va_list arguments;

	if (!warnings || warnings->counts[kind]++ >= kinds[kind].shown)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	progress_erase(warnings->progress);
	log_warning("%s", text);
}

static bool is_named(const struct tree *tree, uint32_t entry, const char *pattern)
{
	const char *name = tree_name(tree, entry);
	size_t name_bytes = tree->entries.items[entry].name_bytes;

	if (name[0] != pattern[0])
		return false;

	size_t bytes = strcspn(pattern, "*");

	return (pattern[bytes] ? name_bytes >= bytes : name_bytes == bytes) &&
	       memcmp(name, pattern, bytes) == 0;
}

void warnings_add_clutter(struct warnings *warnings, const struct tree *tree)
{
	uint32_t first[ARRAY_SIZE(clutter)] = {0}, counts[ARRAY_SIZE(clutter)] = {0};

	for (uint32_t entry = 1; entry < tree->entries.count; entry++)
		for (size_t i = 0; i < ARRAY_SIZE(clutter); i++)
			if (is_named(tree, entry, clutter[i]) && counts[i]++ == 0)
				first[i] = entry;

	for (size_t i = 0; i < ARRAY_SIZE(clutter); i++) {
		char path[PATH_MAX], others[48] = "";

		if (counts[i] > 1)
			snprintf(others, sizeof(others), " and %" PRIu32 " more like it",
			         counts[i] - 1);
		if (counts[i] > 0)
			warnings_add(
				warnings, WARNING_ADVICE,
				"keeping %s%s, which a loader may take for data; see --exclude '%s'",
				tree_path(tree, ROOT_ENTRY, first[i], path), others, clutter[i]);
	}
}

void warnings_finish(const struct warnings *warnings)
{
	progress_erase(warnings->progress);
	for (size_t i = 0; i < WARNING_KIND_COUNT; i++)
		if (warnings->counts[i] > kinds[i].shown)
			log_warning("%s: %" PRIu64 " in all", kinds[i].plural, warnings->counts[i]);
}
