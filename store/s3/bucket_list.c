/*
 * Lists a prefix with many requests at once. A reply says only where the next one starts, and the
 * keys may lie in one flat folder. So the keys are cut into ranges by guessing: while requests are
 * few, a range that has more pages gives its far part to a new one.
 *
 * Servers differ in what follows a guessed key. So each *seam* is checked: the key at which one
 * range stops must be the next one's first. If any is not, the keys are listed again, in turn.
 */
#include <string.h>
#include <xxhash.h>

#include "base/text.h"
#include "store/s3/bucket.h"

#define MAX_RANGES 32
#define CUTS_A_PAGE 3
/* U+FFFD. A mere step up would often name a folder, and SeaweedFS then skips all that is in it. */
#define LATE_CHARACTER "\xef\xbf\xbd"
#define PAGE_THINK_S 8
#define MAX_PAGE_BYTES (16 * MIB)

struct lister {
	struct bucket *bucket;
	object_visitor *visit;
	void *context;
	struct error *error;
	atomic_int status; /* the first failure, which cancels the other requests */
	unsigned range_count;
	uint64_t seam_sum; /* of what one side of each has seen, less the other */
	bool may_cut;      /* the server has kept to an order so far */
	bool asks_restore; /* whether cold objects have been restored, which not all servers know */

	pthread_mutex_t lock;
	pthread_cond_t answered;
	struct list answers;
};

struct range {
	struct remote_call call;
	struct lister *lister;
	struct list link;
	char *after, *until; /* NULL for no bound */
	bool has_seen_key;
	char *token;
	char *query;
};

static int slash_first(unsigned char byte)
{
	return byte == '/' ? 1 : byte + (byte && byte < '/');
}

/* S3 sorts by bytes, but servers that keep folders list "a/b" before "a-b". 0 if the two differ. */
static int compare_in_both_orders(const char *left, const char *right)
{
	for (; *left && *left == *right; left++)
		right++;

	int by_bytes = (unsigned char)*left - (unsigned char)*right;

	return by_bytes * (slash_first(*left) - slash_first(*right)) > 0 ? by_bytes : 0;
}

static int make_query(const struct bucket *bucket, struct range *range, const char *limit)
{
	AUTO_FREE char *prefix = http_escape(bucket->prefix);
	AUTO_FREE char *place = http_escape(range->token ?: range->after ?: "");
	bool has_token = range->token, has_start = range->after && !has_token;

	free(range->query);
	range->query =
		prefix && place
			? text_format("%s%s%sencoding-type=url&list-type=2%s&prefix=%s%s%s",
	                              has_token ? "continuation-token=" : "",
	                              has_token ? place : "", has_token ? "&" : "", limit, prefix,
	                              has_start ? "&start-after=" : "", has_start ? place : "")
			: NULL;
	remote_call_release(&range->call);
	range->call = (struct remote_call){.method = "GET",
	                                   .key = "",
	                                   .query = range->query,
	                                   .max_text_bytes = MAX_PAGE_BYTES,
	                                   .think_s = PAGE_THINK_S};
	return range->query ? 0 : -ENOMEM;
}

static void release_range(struct range *range)
{
	remote_call_release(&range->call);
	free(range->after);
	free(range->until);
	free(range->token);
	free(range->query);
}

static void note_answer(struct remote_call *call)
{
	struct range *range = CONTAINER_OF(call, struct range, call);

	AUTO_LOCK(&range->lister->lock);
	list_append(&range->lister->answers, &range->link);
	pthread_cond_signal(&range->lister->answered);
}

static int ask(struct range *range)
{
	struct lister *lister = range->lister;

	if (make_query(lister->bucket, range, "") < 0)
		return error_no_memory(lister->error);
	if (lister->asks_restore)
		range->call.headers[0] =
			(struct http_header){"x-amz-optional-object-attributes", "RestoreStatus"};
	range->call.cancelled = &lister->status;
	range->call.done = note_answer;
	remote_submit(lister->bucket->remote, &range->call);
	return 0;
}

static int add_range(struct lister *lister, const char *after, const char *until)
{
	struct range *range = malloc(sizeof(*range));

	if (!range)
		return error_no_memory(lister->error);
	*range = (struct range){.lister = lister,
	                        .after = after ? strdup(after) : NULL,
	                        .until = until ? strdup(until) : NULL};

	int status = (after && !range->after) || (until && !range->until)
	                     ? error_no_memory(lister->error)
	                     : ask(range);

	lister->range_count += status == 0;
	if (status < 0) {
		release_range(range);
		free(range);
	}
	return status;
}

/*
 * Cuts where all keys end that begin as @last does, for its shortest beginnings. What the whole
 * page has in common is the longest that is worth it.
 */
static int cut(struct range *range, const char *first, const char *last)
{
	struct lister *lister = range->lister;
	int status = 0, cuts = 0;

	for (size_t at = strlen(lister->bucket->prefix);
	     last[at] && first[at] == last[at] && status == 0 && cuts < CUTS_A_PAGE &&
	     lister->range_count < MAX_RANGES;
	     at++) {
		bool ends_character = (last[at + 1] & 0xc0) != 0x80;
		AUTO_FREE char *bound =
			ends_character ? text_format("%.*s" LATE_CHARACTER, (int)at + 1, last)
				       : NULL;

		if (!bound)
			continue;
		if (compare_in_both_orders(bound, last) <= 0 ||
		    compare_in_both_orders(bound, range->after ?: "") <= 0 ||
		    (range->until && compare_in_both_orders(bound, range->until) >= 0))
			continue;
		status = add_range(lister, bound, range->until);
		free(range->until);
		range->until = TAKE(bound);
		cuts++;
	}
	return status;
}

static int explain_failure(const struct bucket *bucket, const struct remote_call *call,
                           struct error *error)
{
	return error_say(error, call->status, "cannot list %s: %s%s", bucket->set.name,
	                 call->error.message,
	                 call->status == -EACCES ? "; a prefix needs the right s3:ListBucket" : "");
}

static int refuse_reply(struct lister *lister, const char *fault)
{
	return error_say(lister->error, -EPROTO, "cannot list %s: the server's reply %s",
	                 lister->bucket->set.name, fault);
}

static uint64_t hash_seam(const char *bound, const char *key)
{
	return XXH3_64bits_withSeed(key, strlen(key), XXH3_64bits(bound, strlen(bound)));
}

/* Gives 1 if the range has come to its end. */
static int visit_page(struct range *range, const struct list_page *page)
{
	struct lister *lister = range->lister;
	size_t prefix_bytes = strlen(lister->bucket->prefix);
	const char *previous = range->after;

	for (size_t i = 0; i < page->objects.count; i++) {
		struct listed_object object = page->objects.items[i];

		if (strncmp(object.key, lister->bucket->prefix, prefix_bytes) != 0)
			return refuse_reply(lister, "has keys outside the prefix");
		lister->may_cut &= !previous || compare_in_both_orders(object.key, previous) >= 0;
		if (range->after && !range->has_seen_key)
			lister->seam_sum -= hash_seam(range->after, object.key);
		range->has_seen_key = true;
		if (range->until && compare_in_both_orders(object.key, range->until) > 0) {
			lister->seam_sum += hash_seam(range->until, object.key);
			return 1;
		}
		previous = object.key;
		object.key += prefix_bytes;
		object.key_bytes -= prefix_bytes;

		int status = lister->visit(lister->context, &object, lister->error);

		if (status < 0)
			return status;
	}
	return !page->is_truncated;
}

static bool has_cold_objects(const struct list_page *page)
{
	for (size_t i = 0; i < page->objects.count; i++)
		if (page->objects.items[i].is_cold)
			return true;
	return false;
}

/* Gives 0 if the range has asked again, and 1 if it has come to its end. */
static int take_answer(struct range *range)
{
	struct lister *lister = range->lister;
	const struct http_reply *reply = &range->call.exchange.reply;

	if (range->call.status < 0)
		return explain_failure(lister->bucket, &range->call, lister->error);

	__attribute__((cleanup(list_page_release))) struct list_page page;
	int status = list_page_parse(reply->text, reply->text_bytes, &page);

	if (status < 0)
		return status == -ENOMEM ? error_no_memory(lister->error)
		                         : refuse_reply(lister, "is no listing");
	if (has_cold_objects(&page) && !range->call.headers[0].name) {
		lister->asks_restore = true;
		return ask(range);
	}
	status = visit_page(range, &page);
	if (status != 0)
		return status;
	if (!page.token || strcmp(page.token, range->token ?: "") == 0)
		return refuse_reply(lister, "does not say where the listing goes on");
	free(range->token);
	range->token = TAKE(page.token);
	if (lister->may_cut && page.objects.count > 1)
		status = cut(range, page.objects.items[0].key,
		             page.objects.items[page.objects.count - 1].key);
	return status ?: ask(range);
}

static struct range *await_answer(struct lister *lister)
{
	AUTO_LOCK(&lister->lock);
	while (list_is_empty(&lister->answers))
		pthread_cond_wait(&lister->answered, &lister->lock);

	struct range *range = CONTAINER_OF(lister->answers.next, struct range, link);

	list_remove(&range->link);
	return range;
}

static int list_all(struct lister *lister)
{
	lister->status = add_range(lister, NULL, NULL);
	while (lister->range_count > 0) {
		struct range *range = await_answer(lister);
		int status = lister->status ?: take_answer(range);

		if (status == 0)
			continue;
		lister->status = MIN(status, 0);
		lister->range_count--;
		release_range(range);
		free(range);
	}
	return lister->status;
}

int bucket_list(struct bucket *bucket, object_visitor *visit, void *context, struct error *error)
{
	struct lister lister = {bucket, visit, context, error, .may_cut = true};

	list_init(&lister.answers);
	if (list_all(&lister) < 0 || lister.seam_sum == 0)
		return lister.status;
	lister.may_cut = false;
	return list_all(&lister);
}

int bucket_try_listing(struct bucket *bucket, struct error *error)
{
	__attribute__((cleanup(release_range))) struct range range = {0};

	if (make_query(bucket, &range, "&max-keys=1") < 0)
		return error_no_memory(error);
	return remote_perform(bucket->remote, &range.call) < 0
	               ? explain_failure(bucket, &range.call, error)
	               : 0;
}
