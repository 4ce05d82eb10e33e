/*
 * The caller fills batches and posts them in turn to the workers. Each worker takes its batch all
 * the way, and waits its turn at the two steps whose result depends on the batches before:
 *
 *   load, digest -> (in turn) find copies -> compress, checksum -> (in turn) write
 */
#include "pack/data.h"

#include "base/workers.h"
#include "pack/copies.h"

/* Enough to make a turn's cost vanish, and little enough to stay in the processor's cache. */
#define FULL_BATCH_BYTES MIB

/* Serves one turn after another. */
struct task {
	struct job job;
	struct data *data;
	uint64_t turn;
	struct compressor compressor;
	struct batch batch;
	struct encoded_batch encoded;
};

struct data {
	struct packer *packer;
	struct workers *workers;
	struct task *tasks; /* one for each worker */
	unsigned task_count;

	/* The caller's. */
	struct task *filling;
	uint64_t posted; /* this, @compared and @written count batches */
	uint32_t file_count;
	struct copies large_heads;

	/* Belong to whoever has the turn to find copies. */
	struct copies copies;
	XXH128_hash_t digest; /* of the latest file, as far as it has come */

	pthread_mutex_t lock;
	pthread_cond_t changed;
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
	const struct sources *sources = &data->packer->sources;
	int result = sources->bucket ? sources_fetch(sources, batch, error) : 0;

	for (size_t i = 0; i < batch->file_count && result == 0; i++) {
		struct batch_file *file = &batch->files[i];
		uint8_t *bytes = batch->buffer + file->offset;
		struct source_file source;

		if (file->unread_inode && !sources->bucket) {
			result = source_open(sources, file->unread_inode, &source, error);
			if (result == 0)
				result = source_read(&source, 0, bytes, file->bytes, error);
			source_close(&source);
		}
		file->digest = copies_digest(&data->copies, bytes, file->bytes);
	}
	return result;
}

static int find_copies(struct data *data, struct batch *batch, struct error *error)
{
	for (size_t i = 0; i < batch->file_count; i++) {
		struct batch_file *file = &batch->files[i];
		XXH128_hash_t so_far = file->starts ? (XXH128_hash_t){0} : data->digest;
		/* Of a large file, too much is stored by now. */
		uint32_t *original = file->starts ? &file->original : &(uint32_t){0};

		data->digest = copies_chain(&data->copies, so_far, file->digest);
		if (file->ends && copies_add(&data->copies, data->digest, original) < 0)
			return error_no_memory(error);
	}
	return 0;
}

static int store_batch(struct task *task, struct error *error)
{
	struct data *data = task->data;
	struct output *output = &data->packer->output;
	struct batch *batch = &task->batch;
	int result = load(data, batch, error);

	if (result == 0)
		result = wait_until(data, &data->compared, task->turn, error);
	if (result == 0)
		result = find_copies(data, batch, error);
	if (result < 0)
		return result;
	advance(data, &data->compared);

	if (batch_encode(batch, &task->compressor, &task->encoded) < 0)
		return error_no_memory(error);

	result = wait_until(data, &data->written, task->turn, error);
	if (result == 0)
		result = catalog_add_batch(&data->packer->catalog, batch, task->encoded.blocks,
		                           output->bytes, error);
	return result < 0 ? result
	                  : output_append(output, batch->buffer, task->encoded.bytes, error);
}

static void run_task(struct job *job)
{
	struct task *task = CONTAINER_OF(job, struct task, job);
	struct error error;
	int result = store_batch(task, &error);

	if (result < 0)
		fail(task->data, result, &error);
	else
		advance(task->data, &task->data->written);
}

static void post(struct data *data)
{
	if (data->filling) {
		data->filling->turn = data->posted++;
		workers_post(data->workers, &TAKE(data->filling)->job, run_task);
	}
}

static bool has_room(const struct batch *batch, size_t bytes)
{
	return batch->bytes < FULL_BATCH_BYTES && batch->bytes + bytes <= BATCH_BYTES &&
	       batch->file_count < BATCH_FILES;
}

/* Makes sure that the batch being filled can take @bytes more. */
static int make_room(struct data *data, size_t bytes, struct error *error)
{
	if (data->filling && has_room(&data->filling->batch, bytes))
		return 0;
	post(data);

	uint64_t needed = data->posted < data->task_count ? 0 : data->posted - data->task_count + 1;
	int result = wait_until(data, &data->written, needed, error);

	if (result < 0)
		return result;
	data->filling = &data->tasks[data->posted % data->task_count];
	data->filling->batch.file_count = data->filling->batch.bytes = 0;
	return 0;
}

/* Without a @reader the file is left to the workers, so several reads are in flight. */
int data_add(struct data *data, uint32_t inode, const struct data_reader *reader,
             struct error *error)
{
	uint64_t size = data->packer->tree.inodes.items[inode].size;
	int result = 0;

	for (uint64_t offset = 0; offset < size && result == 0; offset += BATCH_BYTES) {
		size_t bytes = MIN(size - offset, BATCH_BYTES);

		result = make_room(data, bytes, error);
		if (result < 0)
			return result;

		struct batch *batch = &data->filling->batch;

		batch->files[batch->file_count++] = (struct batch_file){
			.data = data->file_count,
			.original = data->file_count,
			.offset = batch->bytes,
			.bytes = bytes,
			.file_offset = offset,
			.unread_inode = reader ? 0 : inode,
			.starts = offset == 0,
			.ends = offset + bytes == size,
		};
		if (reader)
			result = reader->read(reader->context, offset, batch->buffer + batch->bytes,
			                      bytes, error);
		batch->bytes += bytes;
	}
	tree_set_data(&data->packer->tree, inode, data->file_count++);
	return result;
}

struct large_file {
	struct source_file source;
	struct progress *progress;
	uint64_t counted_bytes; /* a possible copy is read twice */
};

static int read_large_file(void *context, uint64_t offset, void *buffer, size_t length,
                           struct error *error)
{
	struct large_file *file = context;
	uint64_t reached = MAX(offset + length, file->counted_bytes);

	progress_add(file->progress, 0, reached - file->counted_bytes);
	file->counted_bytes = reached;
	return source_read(&file->source, offset, buffer, length, error);
}

/* Reading a large file twice is worth it only if an earlier one has its size and its start. */
static int has_known_head(struct data *data, struct large_file *file, bool *known,
                          struct error *error)
{
	struct copies *heads = &data->large_heads;
	uint8_t head[BLOCK_BYTES];
	uint32_t first;
	int result = read_large_file(file, 0, head, sizeof(head), error);

	if (result < 0)
		return result;

	XXH128_hash_t digest = copies_digest(heads, head, sizeof(head));

	if (copies_add(heads, copies_chain(heads, digest, (XXH128_hash_t){file->source.size, 0}),
	               &first) < 0)
		return error_no_memory(error);
	*known = first + 1 < heads->digests.count;
	return 0;
}

/* Returns 1 if the file was a copy and has been dealt with, and 0 if it has to be stored. */
static int add_if_large_copy(struct data *data, struct large_file *file, struct error *error)
{
	uint8_t *buffer = data->tasks[0].batch.buffer;
	uint64_t size = file->source.size;
	XXH128_hash_t digest = {0};
	uint32_t original;
	bool known = false;
	int result = has_known_head(data, file, &known, error);

	if (result < 0 || !known)
		return result;

	/* With the workers idle, their buffers, the digests and the catalog are ours. */
	result = data_finish(data, error);
	for (uint64_t offset = 0; offset < size && result == 0; offset += BATCH_BYTES) {
		size_t bytes = MIN(size - offset, BATCH_BYTES);

		result = read_large_file(file, offset, buffer, bytes, error);
		digest = copies_chain(&data->copies, digest,
		                      copies_digest(&data->copies, buffer, bytes));
	}
	if (result < 0 || !copies_find(&data->copies, digest, &original))
		return result;
	if (copies_add(&data->copies, digest, &original) < 0)
		return error_no_memory(error);
	tree_set_data(&data->packer->tree, file->source.inode, data->file_count++);
	result = catalog_add_copy(&data->packer->catalog, original, error);
	return result < 0 ? result : 1;
}

int data_add_source(struct data *data, uint32_t inode, struct error *error)
{
	uint64_t size = data->packer->tree.inodes.items[inode].size;
	struct large_file file = {.progress = data->packer->progress};

	if (size <= SMALL_FILE_BYTES || data->packer->sources.bucket) {
		progress_add(data->packer->progress, 0, size);
		return data_add(data, inode, NULL, error);
	}

	int result = source_open(&data->packer->sources, inode, &file.source, error);

	if (result == 0)
		result = add_if_large_copy(data, &file, error);
	if (result == 0)
		result =
			data_add(data, inode, &(struct data_reader){read_large_file, &file}, error);
	source_close(&file.source);
	return MIN(result, 0);
}

int data_finish(struct data *data, struct error *error)
{
	post(data);
	return wait_until(data, &data->written, data->posted, error);
}

int data_open(struct packer *packer, unsigned threads, struct data **out, struct error *error)
{
	AUTO(data) data = calloc(1, sizeof(*data));

	if (!data)
		return error_no_memory(error);
	data->packer = packer;
	copies_init(&data->copies);
	copies_init(&data->large_heads);
	pthread_mutex_init(&data->lock, NULL);
	pthread_cond_init(&data->changed, NULL);
	data->tasks = calloc(threads, sizeof(*data->tasks));
	if (!data->tasks)
		return error_no_memory(error);
	data->task_count = threads;
	for (struct task *task = data->tasks; task < data->tasks + threads; task++) {
		task->data = data;
		task->compressor.compression = packer->options->compression;
	}

	int result = workers_create(threads, &data->workers);

	if (result < 0)
		return error_set(error, result, "cannot start a thread");
	*out = TAKE(data);
	return 0;
}

void data_close(struct data *data)
{
	if (!data)
		return;
	fail(data, -ECANCELED, &(struct error){0});
	workers_destroy(data->workers);
	for (unsigned i = 0; i < data->task_count; i++)
		compressor_release(&data->tasks[i].compressor);
	copies_release(&data->copies);
	copies_release(&data->large_heads);
	free(data->tasks);
	free(data);
}
