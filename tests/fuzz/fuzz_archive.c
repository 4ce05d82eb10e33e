/* An input is an archive: its wrapping is undone, and a zip's directory is checked. */
#include <sys/mman.h>

#include "base/io.h"
#include "pack/zip.h"
#include "tests/fuzz/fuzz.h"

#define MOST_READS 16

static void check_zip(struct input *input)
{
	AUTO(zip) zip = NULL;
	struct error error = {""};
	int status = zip_open(input, NULL, "", &zip, &error);

	while (status == 0 && zip_members_left(zip) > 0) {
		const char *name = "", *target = "";

		status = zip_next(zip, &name, &target, &error);
		CHECK(strlen(name) <= UINT16_MAX && strlen(target) < PATH_MAX);
	}
	CHECK(status == 0 || status == -ENOMSG || error.message[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static atomic_int interrupted;
	AUTO_CLOSE int fd = memfd_create("archive", MFD_CLOEXEC);
	struct input_spec spec = {
		INPUT_RANGE, fd, .length = size, .temp_dir = "/tmp", .interrupted = &interrupted,
		.label = ""};
	AUTO(input) input = NULL;
	const void *bytes;

	CHECK(io_write_at(fd, data, size, 0) == 0);
	if (input_open(&spec, &input, NULL) < 0)
		return 0;
	file_type_is_checkpoint("a.tar", input_head(input));
	if (file_type_of(input_head(input)) == TYPE_ZIP)
		check_zip(input);
	for (int i = 0; i < MOST_READS && input_read(input, &bytes, NULL) > 0; i++)
		;
	return 0;
}
