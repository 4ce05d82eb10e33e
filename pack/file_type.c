#include "pack/file_type.h"

#include <fnmatch.h>
#include <string.h>

#include "base/macros.h"

#define ZIP_NAME_OFFSET 30

enum file_type file_type_of(const struct head *head)
{
	static const struct {
		const char *magic;
		enum file_type type;
	} types[] = {
		{"\37\213\10", TYPE_GZIP}, {"(\265/\375", TYPE_ZSTD}, {"P*M\30", TYPE_ZSTD},
		{"PK\3\4", TYPE_ZIP},      {"PK\5\6", TYPE_ZIP},      {"PK\7\10", TYPE_ZIP},
		{"7z\274\257", TYPE_7Z},   {"Rar!\32\7", TYPE_RAR},   {"MZ\220", TYPE_PROGRAM},
		{"\177ELF", TYPE_PROGRAM},
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (memcmp(head->bytes, types[i].magic, strlen(types[i].magic)) == 0)
			return types[i].type;
	return TYPE_OTHER;
}

size_t file_type_stem_bytes(const char *name)
{
	static const char *const suffixes[] = {
		".tar",  ".tar.gz",  ".tgz",     ".tar.bz2", ".tbz2", ".tar.xz", ".txz",
		".tzst", ".tar.zst", ".tar.lz4", ".zip",     ".7z",   ".rar",
	};
	size_t bytes = strlen(name);

	/* macOS keeps the attributes of x.tar in ._x.tar. */
	if (strncmp(name, "._", 2) == 0)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		size_t stem = bytes - strlen(suffixes[i]);

		if (stem < bytes && strcasecmp(name + stem, suffixes[i]) == 0)
			return strspn(name, ".") < stem ? stem : 0;
	}
	return 0;
}

static bool matches(const char *pattern, const char *name)
{
	return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A number at the end counts a version, a copy or a part, and tells nothing of the format. */
bool file_type_may_be_zip(const char *name)
{
	return matches("@(+([!.])|*.@(zip*([!.])|zip.@(part*|*download)|z01|exe))*(.+([0-9]))",
	               name);
}

/* torch.save() writes a zip that begins with NAME/data.pkl, and wrote a bare pickle before 1.6. */
bool file_type_is_checkpoint(const char *name, const struct head *head)
{
	if (matches("*.@(pth.tar|nemo)", name))
		return true;
	if (file_type_of(head) == TYPE_ZIP)
		return !matches("*.zip", name) &&
		       strstr(head->bytes + ZIP_NAME_OFFSET, "/data.pkl");
	return head->bytes[0] == '\200' && head->bytes[1] >= 2 && head->bytes[1] <= 5;
}
