/* An input is read as a settings file, as the argument of -o, and as the AWS files. */
#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/io.h"
#include "cache/budget.h"
#include "cli/settings.h"
#include "store/s3/aws_profile.h"
#include "tests/fuzz/fuzz.h"

static void load(int option, const char *argument)
{
	struct settings settings = {0};
	struct error error = {""};

	if (settings_load(&settings, &(struct given_option){option, .value = argument}, 1, &error) <
	    0)
		CHECK(error.message[0] != '\0');
	else
		CHECK(settings.mount.source.memory_bytes == 0 ||
		      settings.mount.source.memory_bytes >= MIN_BUDGET_BYTES);
	settings_release(&settings);
}

static void load_profile(const char *path)
{
	AUTO(aws_profile) profile = NULL;
	struct error error = {""};

	CHECK(setenv("AWS_CONFIG_FILE", path, 1) == 0 && setenv("BOTO_CONFIG", path, 1) == 0);
	CHECK(setenv("AWS_SHARED_CREDENTIALS_FILE", path, 1) == 0);
	if (aws_profile_load("default", &profile, &error) < 0)
		CHECK(error.message[0] != '\0');
	else
		CHECK(!strpbrk(FIRST_OF(aws_profile_get(profile, "s3.region"), ""), "\r\n"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("settings", MFD_CLOEXEC);
	AUTO_FREE char *text = strndup((const char *)data, size);
	char path[32];

	CHECK(text && io_write_at(fd, data, size, 0) == 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	load('c', path);
	load('o', text);
	load_profile(path);
	return 0;
}
