#include "store/sink_backend.h"

int sink_open(const char *location, const struct sink_options *options, struct sink **out,
              struct error *error)
{
	if (store_is_url(location))
		return s3_sink_open(location, options, out, error);
	return file_sink_open(location, options, out, error);
}

int sink_refuse_existing(const char *name, struct error *error)
{
	return error_say(error, -EEXIST, "%s exists already; --force replaces it", name);
}

int sink_append(struct sink *sink, const void *data, size_t length, struct error *error)
{
	return sink->append(sink, data, length, error);
}

int sink_commit(struct sink *sink, const void *head, size_t length, struct error *error)
{
	return sink->commit(sink, head, length, error);
}

void sink_close(struct sink *sink)
{
	if (sink)
		sink->close(sink);
}
