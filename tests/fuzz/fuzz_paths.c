/* An input is a list of paths, as for `pack --order` and `announce`. */
#include "base/cleanup.h"
#include "base/path_list.h"
#include "tests/fuzz/fuzz.h"

static bool refuse(void *line, const char *path)
{
	CHECK(strlen(path_without_dots(path)) <= strlen(line));
	return false;
}

static int visit(void *last_number, const char *line, uint64_t number)
{
	CHECK(number >= *(uint64_t *)last_number && !strpbrk(line, "\r\n"));
	*(uint64_t *)last_number = number;
	CHECK(!path_list_try(line, refuse, (void *)line));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	FILE *file = tmpfile();
	struct error error = {""};

	CHECK(file && fwrite(data, 1, size, file) == size && fseek(file, 0, SEEK_SET) == 0);
	CHECK(path_list_read(file, "list", visit, &(uint64_t){0}, &error) == 0 || error.message[0]);
	fclose(file);
	return 0;
}
