/*
 * The caller fills batches and submits them in turn to the workers. Each worker takes its batch all
 * the way, and waits its turn at the two steps whose result depends on the batches before:
 *
 *   load, digest -> (in turn) find copies -> compress, checksum -> (in turn) write
 */
#include "pack/data.h"

#include "base/thread.h"
#include "pack/copies.h"

/* Enough to make a turn's cost vanish, and little enough to stay in the processor's cache. */
#define FULL_BATCH_BYTES MIB

struct worker {
	struct data *data;
	pthread_t thread;
	struct compressor *compressor;
	struct batch *batch;
	struct encoded_batch encoded;
};

struct data {
	struct data_options options;
	struct worker *workers;
	unsigned started_count;

	/* The caller's. */
	struct batch *filling;
	uint32_t file_count;
	struct copies large_heads;

	/* Belong to whoever has the turn to find copies. */
	struct copies copies;
	XXH128_hash_t large_digest;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	uint64_t submitted; /* these three count batches */
	uint64_t compared;
	uint64_t written;
	int status; /* once negative, nobody waits any more */
	struct error error;
};

static void fail(struct data *data, int status, const struct error *error)
{
	pthread_mutex_lock(&data->lock);
	if (data->status == 0) {
		data->status = status;
		data->error = *error;
	}
	pthread_cond_broadcast(&data->changed);
	pthread_mutex_unlock(&data->lock);
}

static int wait_until(struct data *data, const uint64_t *counter, uint64_t count,
                      struct error *error)
{
	pthread_mutex_lock(&data->lock);
	while (data->status == 0 && *counter < count)
		pthread_cond_wait(&data->changed, &data->lock);

	int status = data->status;

	if (status < 0)
		*error = data->error;
	pthread_mutex_unlock(&data->lock);
	return status;
}

static void advance(struct data *data, uint64_t *counter)
{
	pthread_mutex_lock(&data->lock);
	++*counter;
	pthread_cond_broadcast(&data->changed);
	pthread_mutex_unlock(&data->lock);
}

static int load(struct data *data, struct batch *batch, struct error *error)
{
	for (size_t i = 0; i < batch->file_count; i++) {
		struct batch_file *file = &batch->files[i];
		uint8_t *bytes = batch->buffer + file->offset;
		int result = file->deferred ? data->options.load(data->options.context, file->key,
		                                                 bytes, error)
		                            : 0;

		if (result < 0)
			return result;
		file->digest = copies_digest(&data->copies, bytes, file->bytes);
	}
	return 0;
}

static int find_copies(struct data *data, struct batch *batch)
{
	int result = 0;

	for (size_t i = 0; i < batch->file_count && result == 0; i++) {
		struct batch_file *file = &batch->files[i];

		if (file->starts && file->ends) {
			result = copies_add(&data->copies, file->digest, &file->original);
			continue;
		}
		if (file->starts)
			data->large_digest = (XXH128_hash_t){0};
		data->large_digest = copies_chain(&data->copies, data->large_digest, file->digest);
		if (file->ends)
			result = copies_add(&data->copies, data->large_digest, &(uint32_t){0});
	}
	return result;
}

static int store_batch(struct worker *worker, uint64_t turn, struct error *error)
{
	struct data *data = worker->data;
	struct output *output = data->options.output;
	struct batch *batch = worker->batch;
	int result = wait_until(data, &data->submitted, turn + 1, error);

	if (result == 0)
		result = load(data, batch, error);
	if (result == 0)
		result = wait_until(data, &data->compared, turn, error);
	if (result < 0)
		return result;
	if (find_copies(data, batch) < 0)
		return error_no_memory(error);
	advance(data, &data->compared);

	if (batch_encode(batch, worker->compressor, &worker->encoded) < 0)
		return error_no_memory(error);

	result = wait_until(data, &data->written, turn, error);
	if (result == 0)
		result = catalog_add_batch(data->options.catalog, batch, worker->encoded.blocks,
		                           output->bytes, error);
	if (result == 0)
		result = output_append(output, batch->buffer, worker->encoded.bytes, error);
	if (result == 0)
		advance(data, &data->written);
	return result;
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	struct data *data = worker->data;
	struct error error;
	int result = 0;

	for (uint64_t turn = worker - data->workers; result == 0; turn += data->options.threads)
		result = store_batch(worker, turn, &error);
	fail(data, result, &error);
	return NULL;
}

static void submit(struct data *data)
{
	if (TAKE(data->filling))
		advance(data, &data->submitted);
}

/* Makes room for @bytes of the file being added, in a batch that has not been submitted yet. */
static int reserve(struct data *data, size_t bytes, struct batch_file **file, struct error *error)
{
	struct batch *batch = data->filling;
	unsigned threads = data->options.threads;

	if (batch && (batch->bytes >= FULL_BATCH_BYTES || batch->bytes + bytes > BATCH_BYTES ||
	              batch->file_count == BATCH_FILES))
		submit(data);
	if (!data->filling) {
		uint64_t needed = data->submitted < threads ? 0 : data->submitted - threads + 1;
		int result = wait_until(data, &data->written, needed, error);

		if (result < 0)
			return result;
		data->filling = data->workers[data->submitted % threads].batch;
		data->filling->file_count = data->filling->bytes = 0;
	}
	batch = data->filling;
	*file = &batch->files[batch->file_count++];
	**file = (struct batch_file){
		.data = data->file_count,
		.original = data->file_count,
		.offset = batch->bytes,
		.bytes = bytes,
		.starts = true,
		.ends = true,
	};
	batch->bytes += bytes;
	return 0;
}

int data_add_deferred(struct data *data, uint64_t size, uint32_t key, uint32_t *number,
                      struct error *error)
{
	struct batch_file *file;
	int result = reserve(data, size, &file, error);

	if (result < 0)
		return result;
	file->deferred = true;
	file->key = key;
	*number = data->file_count++;
	return 0;
}

/* Reading a large file twice is worth it only if an earlier one has its size and its start. */
static int has_known_head(struct data *data, uint64_t size, const struct data_reader *reader,
                          bool *known, struct error *error)
{
	struct copies *heads = &data->large_heads;
	uint8_t head[BLOCK_BYTES];
	uint32_t first;
	int result = reader->read(reader->context, 0, head, sizeof(head), error);

	if (result < 0)
		return result;

	XXH128_hash_t digest = copies_digest(heads, head, sizeof(head));

	if (copies_add(heads, copies_chain(heads, digest, (XXH128_hash_t){size, 0}), &first) < 0)
		return error_no_memory(error);
	*known = first + 1 < heads->digests.count;
	return 0;
}

/* Returns 1 if the file was a copy and has been dealt with, and 0 if it has to be stored. */
static int add_if_large_copy(struct data *data, uint64_t size, const struct data_reader *reader,
                             struct error *error)
{
	uint8_t *buffer = data->workers[0].batch->buffer;
	XXH128_hash_t digest = {0};
	uint32_t original;
	bool known = false;
	int result = has_known_head(data, size, reader, &known, error);

	if (result < 0 || !known)
		return result;

	/* With the workers idle, their buffers, the digests and the catalog are ours. */
	result = data_finish(data, error);
	for (uint64_t offset = 0; offset < size && result == 0; offset += BATCH_BYTES) {
		size_t bytes = MIN(size - offset, BATCH_BYTES);

		result = reader->read(reader->context, offset, buffer, bytes, error);
		digest = copies_chain(&data->copies, digest,
		                      copies_digest(&data->copies, buffer, bytes));
	}
	if (result < 0 || !copies_find(&data->copies, digest, &original))
		return result;
	if (copies_add(&data->copies, digest, &original) < 0)
		return error_no_memory(error);
	result = catalog_add_copy(data->options.catalog, original, error);
	return result < 0 ? result : 1;
}

int data_add(struct data *data, uint64_t size, const struct data_reader *reader, uint32_t *number,
             struct error *error)
{
	bool may_be_copy = size > SMALL_FILE_BYTES && reader->can_rewind;
	int result = may_be_copy ? add_if_large_copy(data, size, reader, error) : 0;

	for (uint64_t offset = 0; offset < size && result == 0; offset += BATCH_BYTES) {
		struct batch_file *part;

		result = reserve(data, MIN(size - offset, BATCH_BYTES), &part, error);
		if (result < 0)
			return result;
		part->starts = offset == 0;
		part->ends = offset + part->bytes == size;
		result = reader->read(reader->context, offset, data->filling->buffer + part->offset,
		                      part->bytes, error);
	}
	*number = data->file_count++;
	return MIN(result, 0);
}

int data_finish(struct data *data, struct error *error)
{
	submit(data);
	return wait_until(data, &data->written, data->submitted, error);
}

static int start_worker(struct data *data, struct worker *worker, struct error *error)
{
	worker->data = data;
	worker->compressor = compressor_new(data->options.compression);
	worker->batch = malloc(sizeof(*worker->batch));
	if (!worker->compressor || !worker->batch)
		return error_no_memory(error);

	int result = thread_start(&worker->thread, "pack", work, worker);

	if (result < 0)
		return error_set(error, result, "cannot start a thread");
	data->started_count++;
	return 0;
}

int data_open(const struct data_options *options, struct data **out, struct error *error)
{
	struct data *data = calloc(1, sizeof(*data));

	if (!data)
		return error_no_memory(error);
	data->options = *options;
	copies_init(&data->copies);
	copies_init(&data->large_heads);
	pthread_mutex_init(&data->lock, NULL);
	pthread_cond_init(&data->changed, NULL);
	data->workers = calloc(options->threads, sizeof(*data->workers));

	int result = data->workers ? 0 : error_no_memory(error);

	for (unsigned i = 0; i < options->threads && result == 0; i++)
		result = start_worker(data, &data->workers[i], error);
	if (result < 0)
		data_close(data);
	else
		*out = data;
	return result;
}

void data_close(struct data *data)
{
	if (!data)
		return;
	fail(data, -ECANCELED, &(struct error){0});
	for (unsigned i = 0; i < data->started_count; i++)
		pthread_join(data->workers[i].thread, NULL);
	for (unsigned i = 0; data->workers && i < data->options.threads; i++) {
		compressor_free(data->workers[i].compressor);
		free(data->workers[i].batch);
	}
	copies_release(&data->copies);
	copies_release(&data->large_heads);
	free(data->workers);
	free(data);
}
