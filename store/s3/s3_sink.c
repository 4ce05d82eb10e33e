/*
 * A new image as a multipart upload. Part 1 goes last, once the image's head is known. All parts
 * but the last have one size, which R2 demands, so that size sets a limit to the image's.
 */
#include <openssl/evp.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "store/backend.h"
#include "store/http/reply.h"
#include "store/s3/s3_remote.h"

#define MAX_PARTS 10000
#define USUAL_PART_BYTES (8 * MIB)
#define GUESSED_PART_BYTES (64 * MIB)
#define MAX_PART_BYTES ((uint64_t)5 * GIB)
/* Two parts travel at once whatever their size, and more as long as they fit in this. */
#define IN_FLIGHT_BYTES (256 * MIB)
#define MAX_IN_FLIGHT 8
#define TAIL_BYTES 4096
#define BINARY_TYPE "application/octet-stream"
#define MAX_ID_BYTES 1024
#define MAX_QUERY_BYTES (3 * MAX_ID_BYTES + 16)

struct part {
	struct job job;
	struct remote_call call;
	struct s3_sink *upload;
	unsigned number;
	char query[MAX_QUERY_BYTES + 32];
	char checksum[32];
	size_t length;
	uint8_t bytes[];
};

struct s3_sink {
	struct sink sink;
	struct remote *remote;
	struct workers *hashers; /* MD5 on one core is slower than the packer */
	const atomic_int *interrupted;
	bool replace;
	uint64_t part_bytes;
	char query[MAX_QUERY_BYTES]; /* names the upload, while there is one to abort */
	atomic_int is_abandoned;     /* which cancels the parts in flight */

	struct part *first, *current;
	unsigned part_count;
	uint64_t total_bytes;
	uint8_t tail[TAIL_BYTES]; /* the image's last bytes, at this array's end */

	pthread_mutex_t lock;
	pthread_cond_t part_finished;
	unsigned in_flight;
	int status; /* of the first call that failed */
	struct error error;
	char *etags[MAX_PARTS]; /* each written while its part is in flight */
};

static struct s3_sink *upload_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct s3_sink, sink);
}

static int say_failure(const struct s3_sink *upload, const struct remote_call *call,
                       struct error *error)
{
	return error_say(error, call->status, "cannot write %s: %s", upload->remote->name,
	                 call->error.message);
}

static int keep_etag(struct remote_call *call, struct error *error)
{
	const struct part *part = CONTAINER_OF(call, struct part, call);
	const char *etag = http_reply_header(&call->exchange.reply, "ETag");

	if (!*etag && call->exchange.reply.outcome != HTTP_ANSWERED)
		return -EAGAIN;
	if (!*etag || strpbrk(etag, "<&"))
		return error_say(error, -EIO, "a part got no usable ETag");
	return (part->upload->etags[part->number - 1] = strdup(etag)) ? 0 : error_no_memory(error);
}

static void part_done(struct remote_call *call)
{
	struct part *part = CONTAINER_OF(call, struct part, call);
	struct s3_sink *upload = part->upload;

	AUTO_LOCK(&upload->lock);
	if (upload->status == 0 && call->status < 0)
		upload->status = say_failure(upload, call, &upload->error);
	remote_call_release(call);
	free(part);
	upload->in_flight--;
	pthread_cond_signal(&upload->part_finished);
}

/* Waits until at most @limit parts are in flight. After a failure the others are cut short. */
static int wait_for_parts(struct s3_sink *upload, unsigned limit, struct error *error)
{
	AUTO_LOCK(&upload->lock);
	while (upload->in_flight > limit) {
		if (upload->status < 0 || (upload->interrupted && *upload->interrupted))
			upload->is_abandoned = true;
		clock_wait_until(&upload->part_finished, &upload->lock,
		                 clock_now_ns() + 100 * NS_PER_MS);
	}
	return upload->status ? error_say(error, upload->status, "%s", upload->error.message) : 0;
}

/* The one checksum that every store knows. NULL where the system's policy forbids MD5. */
static const char *make_checksum(struct part *part)
{
	uint8_t digest[EVP_MAX_MD_SIZE];
	unsigned length;

	if (!EVP_Digest(part->bytes, part->length, digest, &length, EVP_md5(), NULL))
		return NULL;
	EVP_EncodeBlock((uint8_t *)part->checksum, digest, length);
	return part->checksum;
}

static void hash_and_submit(struct job *job)
{
	struct part *part = CONTAINER_OF(job, struct part, job);

	snprintf(part->query, sizeof(part->query), "partNumber=%u&%s", part->number,
	         part->upload->query);
	part->call = (struct remote_call){
		.method = "PUT",
		.query = part->query,
		.headers = {{"content-type", BINARY_TYPE}, {"content-md5", make_checksum(part)}},
		.body = part->bytes,
		.body_bytes = part->length,
		.cancelled = &part->upload->is_abandoned,
		.check = keep_etag,
		.done = part_done,
	};
	remote_submit(part->upload->remote, &part->call);
}

/* Takes over the part, if it succeeds. */
static int send_part(struct s3_sink *upload, struct part **slot, struct error *error)
{
	unsigned limit = CLAMP(IN_FLIGHT_BYTES / upload->part_bytes, 2, MAX_IN_FLIGHT);
	int status = wait_for_parts(upload, limit - 1, error);

	if (status < 0)
		return status;
	pthread_mutex_lock(&upload->lock);
	upload->in_flight++;
	pthread_mutex_unlock(&upload->lock);
	workers_post(upload->hashers, &TAKE(*slot)->job, hash_and_submit);
	return 0;
}

static int begin_part(struct s3_sink *upload, struct part **slot, struct error *error)
{
	if (upload->part_count == MAX_PARTS)
		return error_say(
			error, -EFBIG,
			"%s would be over %s, which is S3's %d parts of %s; raise s3_part_size",
			upload->remote->name, size_format(MAX_PARTS * upload->part_bytes).text,
			MAX_PARTS, size_format(upload->part_bytes).text);
	*slot = malloc(sizeof(**slot) + upload->part_bytes);
	if (!*slot)
		return error_no_memory(error);
	**slot = (struct part){.upload = upload, .number = ++upload->part_count};
	return 0;
}

static void remember_tail(struct s3_sink *upload, const uint8_t *data, size_t length)
{
	size_t count = MIN(length, TAIL_BYTES);

	memmove(upload->tail, upload->tail + count, TAIL_BYTES - count);
	memcpy(upload->tail + TAIL_BYTES - count, data + length - count, count);
}

static int s3_append(struct sink *sink, const void *data, size_t length, struct error *error)
{
	struct s3_sink *upload = upload_of(sink);
	int status = 0;

	for (size_t done = 0, count; status == 0 && done < length; done += count) {
		bool first_has_room = upload->first->length < upload->part_bytes;

		if (!first_has_room && !upload->current)
			status = begin_part(upload, &upload->current, error);
		if (status < 0)
			break;
		struct part *part = first_has_room ? upload->first : upload->current;

		count = MIN(length - done, upload->part_bytes - part->length);
		memcpy(part->bytes + part->length, (const uint8_t *)data + done, count);
		remember_tail(upload, part->bytes + part->length, count);
		part->length += count;
		upload->total_bytes += count;
		if (!first_has_room && part->length == upload->part_bytes)
			status = send_part(upload, &upload->current, error);
	}
	return status;
}

static char *list_parts(const struct s3_sink *upload)
{
	char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	if (!stream)
		return NULL;
	fputs("<CompleteMultipartUpload>", stream);
	for (unsigned i = 0; i < upload->part_count; i++)
		fprintf(stream, "<Part><PartNumber>%u</PartNumber><ETag>%s</ETag></Part>", i + 1,
		        upload->etags[i]);
	fputs("</CompleteMultipartUpload>", stream);
	if (fclose(stream) != 0)
		free(TAKE(text));
	return text;
}

/* An attempt whose reply was lost may have worked. An image's end holds a hash of all of it. */
static bool object_is_ours(struct s3_sink *upload)
{
	size_t length = MIN(upload->total_bytes, TAIL_BYTES);
	uint8_t tail[TAIL_BYTES];
	AUTO_CALL call = {
		.method = "GET",
		.range = {upload->total_bytes - length, length, tail},
		.is_brief = true,
		.cancelled = upload->interrupted,
	};

	return remote_perform(upload->remote, &call) == 0 &&
	       call.exchange.reply.range_bytes == length &&
	       memcmp(tail, upload->tail + TAIL_BYTES - length, length) == 0;
}

/* Someone who may only write cannot tell, so a refusal is left for the upload to meet. */
static int check_name_is_free(struct s3_sink *upload, struct error *error)
{
	AUTO_CALL call = {
		.method = "GET",
		.range = {0, 1, &(uint8_t){0}},
		.is_brief = *upload->query != '\0',
		.cancelled = upload->interrupted,
	};
	int status = remote_perform(upload->remote, &call);

	if (status == 0 || call.exchange.reply.status == 416)
		return sink_refuse_existing(upload->remote->name, error);
	if (status == -EACCES ||
	    (status == -ENOENT && !reply_has_code(&call.exchange.reply, "NoSuchBucket")))
		return 0;
	return say_failure(upload, &call, error);
}

static int complete_upload(struct s3_sink *upload, struct error *error)
{
	/* Some stores refuse the condition below, and some ignore it. */
	if (!upload->replace && check_name_is_free(upload, error) == -EEXIST)
		return -EEXIST;

	AUTO_FREE char *list = list_parts(upload);

	if (!list)
		return error_no_memory(error);
	AUTO_CALL call = {
		.method = "POST",
		.query = upload->query,
		.headers = {{"content-type", "application/xml"},
	                    {"if-none-match", upload->replace ? NULL : "*"}},
		.body = list,
		.body_bytes = strlen(list),
		.think_s = REMOTE_THINKS_LONG_S,
		.cancelled = upload->interrupted,
	};
	const struct http_reply *reply = &call.exchange.reply;
	int status = remote_perform(upload->remote, &call);

	/* Each has its own code for that. If the cause was another, it will be given again. */
	if (!upload->replace && status < 0 && (reply->status == 400 || reply->status == 501)) {
		call.headers[1].value = NULL;
		status = remote_perform(upload->remote, &call);
	}
	if (status == 0)
		*upload->query = '\0';
	if (status == 0 || object_is_ours(upload))
		return 0;
	return status == -ESTALE ? sink_refuse_existing(upload->remote->name, error)
	                         : say_failure(upload, &call, error);
}

static int s3_commit(struct sink *sink, const void *head, size_t length, struct error *error)
{
	struct s3_sink *upload = upload_of(sink);
	struct part *first = upload->first;
	int status = upload->current ? send_part(upload, &upload->current, error) : 0;

	memcpy(first->bytes, head, length);
	if (first->length == upload->total_bytes)
		remember_tail(upload, first->bytes, first->length);
	if (status == 0)
		status = send_part(upload, &upload->first, error);
	if (status == 0)
		status = wait_for_parts(upload, 0, error);
	return status < 0 ? status : complete_upload(upload, error);
}

static void abort_upload(struct s3_sink *upload)
{
	AUTO_CALL call = {.method = "DELETE", .query = upload->query, .is_brief = true};

	upload->is_abandoned = true;
	wait_for_parts(upload, 0, NULL);
	if (remote_perform(upload->remote, &call) < 0 && call.status != -ENOENT)
		log_warning("cannot abort the upload of %s, so its parts still take space: %s",
		            upload->remote->name, call.error.message);
}

static void s3_close(struct sink *sink)
{
	struct s3_sink *upload = upload_of(sink);

	if (*upload->query)
		abort_upload(upload);
	workers_destroy(upload->hashers);
	remote_close(upload->remote);
	for (unsigned i = 0; i < upload->part_count; i++)
		free(upload->etags[i]);
	free(upload->first);
	free(upload->current);
	free(upload);
}

static int create_upload(struct s3_sink *upload, struct error *error)
{
	AUTO_CALL call = {.method = "POST",
	                  .query = "uploads=",
	                  .headers = {{"content-type", BINARY_TYPE}},
	                  .body = ""};
	char id[MAX_ID_BYTES];

	if (remote_perform(upload->remote, &call) < 0)
		return say_failure(upload, &call, error);
	if (!reply_find(call.exchange.reply.text, "UploadId", id, sizeof(id)))
		return error_say(error, -EIO,
		                 "cannot write %s: the endpoint does not answer as S3 does",
		                 upload->remote->name);

	AUTO_FREE char *escaped = http_escape(id);

	if (!escaped)
		return error_no_memory(error);
	snprintf(upload->query, sizeof(upload->query), "uploadId=%s", escaped);
	return 0;
}

static uint64_t choose_part_bytes(const struct sink_options *options)
{
	/* A tenth of the parts is kept in reserve, or half of them after a guess. */
	unsigned count = options->may_be_larger ? MAX_PARTS / 2 : MAX_PARTS * 9 / 10;
	uint64_t usual_bytes = options->may_be_larger ? GUESSED_PART_BYTES : USUAL_PART_BYTES;
	uint64_t least_bytes = options->store.s3.part_bytes ?: usual_bytes;

	return CLAMP(ROUND_UP(options->expected_bytes / count, MIB), least_bytes, MAX_PART_BYTES);
}

int s3_sink_open(const char *url, const struct sink_options *options, struct sink **out,
                 struct error *error)
{
	if (!s3_is_url(url))
		return error_say(error, -EINVAL,
		                 "an image is written to a path or to s3://BUCKET/KEY");
	if (options->expected_bytes > MAX_PARTS * MAX_PART_BYTES)
		return error_say(error, -EFBIG, "the image may take %s, and an upload holds %s",
		                 size_format(options->expected_bytes).text,
		                 size_format(MAX_PARTS * MAX_PART_BYTES).text);

	struct s3_sink *upload = calloc(1, sizeof(*upload));

	if (!upload)
		return error_no_memory(error);
	AUTO(sink) sink = &upload->sink;

	*sink = (struct sink){.append = s3_append, .commit = s3_commit, .close = s3_close};
	pthread_mutex_init(&upload->lock, NULL);
	pthread_cond_init(&upload->part_finished, NULL);
	upload->interrupted = options->interrupted;
	upload->replace = options->replace;
	upload->part_bytes = choose_part_bytes(options);

	int status = s3_remote_open(url, &options->store, &upload->remote, error);

	if (status == 0 && workers_create(MAX_IN_FLIGHT, &upload->hashers) < 0)
		status = error_no_memory(error);
	if (status == 0)
		status = begin_part(upload, &upload->first, error);
	if (status == 0 && !options->replace)
		status = check_name_is_free(upload, error);
	if (status == 0)
		status = create_upload(upload, error);
	if (status == 0)
		*out = TAKE(sink);
	return status;
}
