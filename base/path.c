#include "base/path.h"

#include <pwd.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"

static const char *home_folder(void)
{
	const char *home = getenv("HOME");

	if (home && *home == '/')
		return home;

	const struct passwd *user = getpwuid(getuid());

	return user ? user->pw_dir : NULL;
}

int path_resolve(const char *path, const char *folder, char **absolute, struct error *error)
{
	AUTO_FREE char *working_folder = folder ? NULL : getcwd(NULL, 0);
	const char *start = *path == '~' ? home_folder() : folder ? folder : working_folder;

	if (*path == '$' || (*path == '~' && path[1] != '/' && path[1] != '\0'))
		return error_say(error, -EINVAL, "expected a path (only ~/ is expanded), not '%s'",
		                 path);
	if (*path != '/' && !start)
		return error_say(error, -ENOENT, "cannot tell where %s is", path);
	*absolute = *path == '/'   ? strdup(path)
	            : *path == '~' ? text_format("%s%s", start, path + 1)
	                           : text_format("%s/%s", start, path);
	return *absolute ? 0 : error_no_memory(error);
}
