#include "cache/predict/trace.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define HEADER "stridefs trace 1 "

void trace_write_header(FILE *stream, const struct index *index)
{
	fprintf(stream, HEADER "%016" PRIx64 "\n", index_summary(index)->identity[0]);
}

void trace_write(FILE *stream, const struct access *access)
{
	fprintf(stream, "%s %" PRIu32 " %" PRIu32 " %" PRIu32,
	        access->kind == ACCESS_OPEN ? "open" : "read", access->process, access->parent,
	        access->node);
	if (access->kind == ACCESS_READ)
		fprintf(stream, " %" PRIu64 " %" PRIu32, access->offset, access->length);
	fputc('\n', stream);
}

static int check_header(struct trace_reader *reader, const char *line, struct error *error)
{
	uint64_t identity;

	if (sscanf(line, HEADER "%16" SCNx64, &identity) != 1)
		return error_say(error, -EINVAL, "%s is not a stridefs trace", reader->name);
	if (identity != index_summary(reader->index)->identity[0])
		return error_say(error, -EINVAL, "%s was recorded on another image", reader->name);
	return 0;
}

static bool parse_access(struct index *index, const char *line, struct access *access)
{
	char kind[5], extra;
	struct node file;
	int fields = sscanf(
		line, "%4s %10" SCNu32 " %10" SCNu32 " %10" SCNu32 " %19" SCNu64 " %9" SCNu32 " %c",
		kind, &access->process, &access->parent, &access->node, &access->offset,
		&access->length, &extra);

	if (fields < 4 || access->node >= index_summary(index)->node_count ||
	    index_node(index, access->node, &file) < 0 || !S_ISREG(file.mode))
		return false;
	access->kind = strcmp(kind, "open") == 0 ? ACCESS_OPEN : ACCESS_READ;
	if (access->kind == ACCESS_OPEN)
		return fields == 4;
	return fields == 6 && strcmp(kind, "read") == 0 && access->length > 0 &&
	       access->length <= MAX_READ_BYTES && access->offset < file.size &&
	       access->length <= file.size - access->offset;
}

int trace_read(struct trace_reader *reader, struct access *access, struct error *error)
{
	char line[128];

	while (fgets(line, sizeof(line), reader->stream)) {
		if (++reader->line == 1) {
			if (check_header(reader, line, error) < 0)
				return -EINVAL;
			continue;
		}
		if (line[strspn(line, " \t\r\n")] == '\0')
			continue;
		*access = (struct access){0};
		if (!parse_access(reader->index, line, access))
			return error_say(error, -EINVAL,
			                 "%s:%" PRIu64 ": not an access to this image",
			                 reader->name, reader->line);
		return 1;
	}
	if (ferror(reader->stream))
		return error_set(error, -errno, "cannot read %s", reader->name);
	return reader->line ? 0 : check_header(reader, "", error);
}
