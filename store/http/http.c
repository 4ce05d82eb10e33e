/* The client's thread: it starts exchanges when they are due, and feeds libcurl from epoll. */
#include <semaphore.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/thread.h"
#include "store/http/http_transfer.h"
#include "store/http/rate_limit.h"

#define MAX_CONNECTIONS 256
#define STALL_CHECK_NS (100 * NS_PER_MS)
#define NEVER UINT64_MAX

struct http_client {
	pthread_t thread;
	bool is_running;
	int wakeup_fd;

	pthread_mutex_t lock;
	struct list submitted;
	bool cancelled, stopping;

	/* The thread's own. */
	struct http_context context;
	int epoll_fd;
	struct list waiting, running; /* exchanges; only those that run have a transfer */
	unsigned running_count;
	uint64_t curl_timer_ns, stall_check_ns;
	struct rate_limit rate;
};

static int watch_socket(UNUSED CURL *handle, curl_socket_t fd, int what, void *argument,
                        UNUSED void *socket_argument)
{
	const struct http_client *client = argument;
	struct epoll_event event = {
		.events =
			(what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0),
		.data.fd = fd,
	};

	if (what == CURL_POLL_REMOVE)
		epoll_ctl(client->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
	else if (epoll_ctl(client->epoll_fd, EPOLL_CTL_MOD, fd, &event) < 0)
		epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, fd, &event);
	return 0;
}

static int set_timer(UNUSED CURLM *multi, long timeout_ms, void *argument)
{
	struct http_client *client = argument;

	client->curl_timer_ns = timeout_ms < 0 ? NEVER : clock_now_ns() + timeout_ms * NS_PER_MS;
	return 0;
}

/* Ending a transfer early closes its connection, so the next attempt gets another. */
static void end_exchange(struct http_client *client, struct http_exchange *exchange,
                         CURLcode result)
{
	const struct http_reply *reply = &exchange->reply;

	list_remove(&exchange->link);
	client->running_count -= exchange->transfer != NULL;
	http_transfer_end(exchange, TAKE(exchange->transfer), result);
	if (reply->status != 0)
		rate_limit_count_reply(&client->rate, clock_now_ns(),
		                       reply->status == 429 || reply->status == 503,
		                       reply->retry_after_s * NS_PER_S);
	exchange->done(exchange);
}

static void start_exchange(struct http_client *client, struct http_exchange *exchange)
{
	CURLcode result = CURLE_OUT_OF_MEMORY;

	list_remove(&exchange->link);
	list_append(&client->running, &exchange->link);
	if (!exchange->prepare || exchange->prepare(exchange))
		result = http_transfer_start(exchange, &client->context, &exchange->transfer);
	client->running_count += exchange->transfer != NULL;
	if (result != CURLE_OK)
		end_exchange(client, exchange, result);
}

/* Returns when the next exchange is due. */
static uint64_t start_due_exchanges(struct http_client *client, uint64_t now_ns)
{
	uint64_t next_ns = NEVER;

	LIST_FOR_EACH(link, &client->waiting) {
		struct http_exchange *exchange = CONTAINER_OF(link, struct http_exchange, link);
		uint64_t allowed_ns = MIN(client->rate.next_start_ns, exchange->not_after_ns);
		uint64_t due_ns = MAX(allowed_ns, exchange->not_before_ns);

		if (client->running_count == MAX_CONNECTIONS)
			break;
		if (due_ns > now_ns) {
			next_ns = MIN(next_ns, due_ns);
			continue;
		}
		rate_limit_count_start(&client->rate, now_ns);
		start_exchange(client, exchange);
	}
	return next_ns;
}

static void cancel_exchanges(struct http_client *client, struct list *exchanges)
{
	LIST_FOR_EACH(link, exchanges)
		end_exchange(client, CONTAINER_OF(link, struct http_exchange, link),
		             CURLE_ABORTED_BY_CALLBACK);
}

static void end_stalled_exchanges(struct http_client *client, uint64_t now_ns)
{
	client->stall_check_ns = now_ns + STALL_CHECK_NS;
	LIST_FOR_EACH(link, &client->running) {
		struct http_exchange *exchange = CONTAINER_OF(link, struct http_exchange, link);

		if (http_transfer_has_stalled(exchange->transfer, now_ns))
			end_exchange(client, exchange, CURLE_OPERATION_TIMEDOUT);
	}
}

static void drive(struct http_client *client, curl_socket_t fd, uint32_t events)
{
	const CURLMsg *message;
	int count;

	curl_multi_socket_action(client->context.multi, fd,
	                         (events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
	                                 (events & EPOLLOUT ? CURL_CSELECT_OUT : 0),
	                         &count);
	while ((message = curl_multi_info_read(client->context.multi, &count))) {
		char *exchange;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &exchange);
		end_exchange(client, (struct http_exchange *)exchange, message->data.result);
	}
}

static void serve_until(struct http_client *client, uint64_t deadline_ns)
{
	struct epoll_event events[MAX_CONNECTIONS];
	uint64_t now_ns = clock_now_ns();
	uint64_t wait_ns = MIN(deadline_ns - MIN(deadline_ns, now_ns), 3600 * NS_PER_S);
	int count = epoll_wait(client->epoll_fd, events, ARRAY_SIZE(events),
	                       DIVIDE_UP(wait_ns, NS_PER_MS));

	for (int i = 0; i < count; i++) {
		if (events[i].data.fd == client->wakeup_fd)
			eventfd_read(client->wakeup_fd, &(eventfd_t){0});
		else
			drive(client, events[i].data.fd, events[i].events);
	}
	now_ns = clock_now_ns();
	if (now_ns >= client->curl_timer_ns) {
		client->curl_timer_ns = NEVER;
		drive(client, CURL_SOCKET_TIMEOUT, 0);
	}
	if (now_ns >= client->stall_check_ns)
		end_stalled_exchanges(client, now_ns);
}

static void *client_run(void *argument)
{
	struct http_client *client = argument;

	for (;;) {
		pthread_mutex_lock(&client->lock);
		bool cancelled = client->cancelled, stopping = client->stopping;

		LIST_FOR_EACH(link, &client->submitted) {
			list_remove(link);
			list_append(&client->waiting, link);
		}
		pthread_mutex_unlock(&client->lock);
		if (stopping)
			return NULL;
		if (cancelled) {
			cancel_exchanges(client, &client->running);
			cancel_exchanges(client, &client->waiting);
		}

		uint64_t deadline_ns = start_due_exchanges(client, clock_now_ns());

		if (client->running_count > 0)
			deadline_ns = MIN(deadline_ns, client->stall_check_ns);
		serve_until(client, MIN(deadline_ns, client->curl_timer_ns));
	}
}

static int start_client(struct http_client *client)
{
	struct epoll_event wakeup = {.events = EPOLLIN, .data.fd = client->wakeup_fd};

	if (epoll_ctl(client->epoll_fd, EPOLL_CTL_ADD, client->wakeup_fd, &wakeup) < 0)
		return -EMFILE;
	CURLM *multi = client->context.multi = curl_multi_init();

	client->context.cookies = curl_share_init();
	if (!multi || !client->context.cookies)
		return -ENOMEM;
	curl_share_setopt(client->context.cookies, CURLSHOPT_SHARE, CURL_LOCK_DATA_COOKIE);
	curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)MAX_CONNECTIONS);
	curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, client);
	curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(multi, CURLMOPT_TIMERDATA, client);
	return thread_start(&client->thread, "http", client_run, client);
}

int http_client_create(const char *ca_bundle, struct http_client **out, struct error *error)
{
	AUTO_FREE char *bundle = ca_bundle ? realpath(ca_bundle, NULL) : NULL;
	struct http_client *client;
	struct stat file = {0};
	int status;

	if (ca_bundle && (!bundle || stat(bundle, &file) < 0))
		return error_set(error, -errno, "cannot open the CA bundle %s", ca_bundle);
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ||
	    !(client = malloc(sizeof(*client))))
		return error_no_memory(error);
	*client = (struct http_client){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.epoll_fd = epoll_create1(EPOLL_CLOEXEC),
		.context.ca_bundle = TAKE(bundle),
		.context.ca_bundle_is_folder = S_ISDIR(file.st_mode),
		.curl_timer_ns = NEVER,
	};
	list_init(&client->submitted);
	list_init(&client->waiting);
	list_init(&client->running);

	status = start_client(client);
	if (status < 0) {
		http_client_destroy(client);
		return error_set(error, status, "cannot start the HTTP client");
	}
	client->is_running = true;
	*out = client;
	return 0;
}

static void set_flag(struct http_client *client, bool *flag, bool value)
{
	pthread_mutex_lock(&client->lock);
	*flag = value;
	eventfd_write(client->wakeup_fd, 1);
	pthread_mutex_unlock(&client->lock);
}

void http_client_cancel(struct http_client *client)
{
	set_flag(client, &client->cancelled, true);
}

void http_client_resume(struct http_client *client)
{
	set_flag(client, &client->cancelled, false);
}

void http_client_destroy(struct http_client *client)
{
	if (!client)
		return;
	if (client->is_running) {
		set_flag(client, &client->stopping, true);
		pthread_join(client->thread, NULL);
	}
	curl_multi_cleanup(client->context.multi);
	curl_share_cleanup(client->context.cookies);
	curl_global_cleanup();
	cleanup_descriptor(&client->epoll_fd);
	cleanup_descriptor(&client->wakeup_fd);
	free(client->context.ca_bundle);
	free(client);
}

void http_submit(struct http_client *client, struct http_exchange *exchange)
{
	http_reply_release(&exchange->reply);
	pthread_mutex_lock(&client->lock);
	if (list_is_empty(&client->submitted))
		eventfd_write(client->wakeup_fd, 1);
	list_append(&client->submitted, &exchange->link);
	pthread_mutex_unlock(&client->lock);
}

struct awaited_exchange {
	struct http_exchange exchange;
	sem_t finished;
};

static void wake_performer(struct http_exchange *exchange)
{
	sem_post(&CONTAINER_OF(exchange, struct awaited_exchange, exchange)->finished);
}

void http_perform(struct http_client *client, struct http_exchange *exchange)
{
	struct awaited_exchange awaited = {.exchange = *exchange};

	awaited.exchange.done = wake_performer;
	sem_init(&awaited.finished, 0, 0);
	http_submit(client, &awaited.exchange);
	TEMP_FAILURE_RETRY(sem_wait(&awaited.finished));
	sem_destroy(&awaited.finished);
	exchange->reply = awaited.exchange.reply;
}
