/* An input is a trace. A first line of "=" stands for the right header. */
#include "cache/predict/trace.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/tree.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	FILE *stream = fmemopen(NULL, size + 256, "w+");
	struct trace_reader reader = {stream, "input", .index = fuzz_tree()};
	size_t skipped = size >= 2 && memcmp(data, "=\n", 2) == 0 ? 2 : 0;
	struct access access;
	struct error error;
	struct node file;

	CHECK(stream);
	if (skipped)
		trace_write_header(stream, reader.index);
	fwrite(data + skipped, 1, size - skipped, stream);
	rewind(stream);
	while (trace_read(&reader, &access, &error) == 1) {
		CHECK(index_node(reader.index, access.node, &file) == 0 && S_ISREG(file.mode));
		CHECK(access.offset <= file.size);
	}
	fclose(stream);
	return 0;
}
