#include "store/s3/aws_credentials.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/s3/aws_sources.h"

#define RELOAD_AHEAD_S 300
#define MIN_RELOAD_INTERVAL_S 1
#define FAILED_RELOAD_INTERVAL_S 10

struct loaded_keys {
	struct aws_keys keys;
	time_t expiry; /* 0: not known */
};

struct aws_credentials {
	const struct aws_profile *profile;
	struct http_client *client;
	bool is_anonymous, ignores_environment;
	int (*ask_role)(struct http_client *, const char *address, char **json, struct error *);
	char *role_address;
	char *folder; /* where we were started, for a credential_process with a relative path */
	uint64_t patience_ns;
	atomic_bool cancelled;

	/* These times are of the wall clock, which goes on while a machine sleeps. */
	pthread_mutex_t lock;
	struct aws_keys keys;
	time_t reload_time; /* 0: not before the keys are refused */
	time_t earliest_reload_time;
};

void aws_keys_release(struct aws_keys *keys)
{
	free(keys->access_key);
	free(keys->secret_key);
	free(keys->token);
	*keys = (struct aws_keys){0};
}

static int copy_keys(struct aws_keys *keys, const char *access_key, const char *secret_key,
                     const char *token)
{
	aws_keys_release(keys);
	if ((access_key && !(keys->access_key = strdup(access_key))) ||
	    (secret_key && !(keys->secret_key = strdup(secret_key))) ||
	    (token && *token && !(keys->token = strdup(token))))
		return -ENOMEM;
	return 0;
}

static int take_keys(struct aws_keys *keys, const char *source, const char *access_key,
                     const char *secret_key, const char *token, struct error *error)
{
	if (!access_key || !secret_key)
		return error_say(error, -EINVAL, "%s gives no %s", source,
		                 access_key ? "secret access key" : "access key id");
	if (strpbrk(access_key, "\r\n") || strpbrk(secret_key, "\r\n") ||
	    (token && strpbrk(token, "\r\n")))
		return error_say(error, -EINVAL, "%s gives a key with a line break in it", source);
	return copy_keys(keys, access_key, secret_key, token) < 0 ? error_no_memory(error) : 0;
}

/* RFC 3339. 0 if it is anything else. */
static time_t parse_time(const char *text)
{
	struct tm fields = {0};
	const char *zone = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &fields) : NULL;

	if (!zone)
		return 0;
	strptime(zone + strspn(zone, ".0123456789"), "%z", &fields);

	long zone_s = fields.tm_gmtoff;

	return timegm(&fields) - zone_s;
}

static const char *member(const json_t *document, const char *name)
{
	return json_string_value(json_object_get(document, name));
}

static int parse_document(const char *json, const char *source, struct loaded_keys *loaded,
                          struct error *error)
{
	json_t *document = json_loads(json, 0, NULL);

	if (!document)
		return error_say(error, -EBADMSG, "%s gives something that is not JSON", source);
	const char *token = FIRST_OF(member(document, "SessionToken"), member(document, "Token"));
	int status = take_keys(&loaded->keys, source, member(document, "AccessKeyId"),
	                       member(document, "SecretAccessKey"), token, error);

	loaded->expiry = parse_time(member(document, "Expiration"));
	json_decref(document);
	return status;
}

/* Going on with other keys, or with none, would act as someone other than the user meant. */
static int refuse_unsupported(const struct aws_profile *profile, struct error *error)
{
	static const char *const keys[] = {"role_arn", "sso_session", "sso_start_url"};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (aws_profile_get(profile, keys[i]))
			return error_say(
				error, -ENOTSUP,
				"profile '%s' uses %s, which is not supported; use a profile "
				"with credential_process = aws configure export-credentials "
				"--profile %s",
				aws_profile_name(profile), keys[i], aws_profile_name(profile));
	return 0;
}

static int load_from_profile(struct aws_credentials *credentials, struct loaded_keys *loaded,
                             struct error *error)
{
	AUTO(aws_profile) profile = NULL;
	AUTO_FREE char *json = NULL;
	int status = aws_profile_reload(credentials->profile, &profile, error);

	if (status < 0)
		return status;
	const char *access_key = aws_profile_get(profile, "aws_access_key_id");
	const char *secret_key = aws_profile_get(profile, "aws_secret_access_key");
	const char *command = aws_profile_get(profile, "credential_process");

	if ((access_key || secret_key) && !aws_profile_get(profile, "role_arn"))
		return take_keys(&loaded->keys, "the profile", access_key, secret_key,
		                 aws_profile_get(profile, "aws_session_token"), error);
	if (!command)
		return refuse_unsupported(profile, error);
	status = aws_ask_process(command, credentials->folder,
	                         clock_now_ns() + credentials->patience_ns, &credentials->cancelled,
	                         &json, error);
	return status < 0 ? status : parse_document(json, "credential_process", loaded, error);
}

static int load(struct aws_credentials *credentials, struct loaded_keys *loaded,
                struct error *error)
{
	const char *access_key = aws_environment("AWS_ACCESS_KEY_ID");
	const char *secret_key = aws_environment("AWS_SECRET_ACCESS_KEY");

	if (credentials->is_anonymous)
		return 0;
	if (credentials->ask_role) {
		AUTO_FREE char *json = NULL;
		int status = credentials->ask_role(credentials->client, credentials->role_address,
		                                   &json, error);

		return status < 0 ? status : parse_document(json, "the role", loaded, error);
	}
	if ((access_key || secret_key) && !credentials->ignores_environment)
		return take_keys(&loaded->keys, "the environment", access_key, secret_key,
		                 aws_environment("AWS_SESSION_TOKEN"), error);
	return load_from_profile(credentials, loaded, error);
}

static int load_and_install(struct aws_credentials *credentials, struct error *error)
{
	struct loaded_keys loaded = {0};
	int status = load(credentials, &loaded, error);
	time_t now = time(NULL), left_s = loaded.expiry - now;

	pthread_mutex_lock(&credentials->lock);
	/* No keys at all, where there were some, is a file caught while it is being rewritten. */
	if (status == 0 && (loaded.keys.access_key || !credentials->keys.access_key)) {
		struct aws_keys old = credentials->keys;

		credentials->keys = loaded.keys;
		loaded.keys = old;
		credentials->reload_time =
			loaded.expiry ? loaded.expiry - MIN(left_s / 2, RELOAD_AHEAD_S) : 0;
	}
	credentials->earliest_reload_time =
		now + (status < 0 ? FAILED_RELOAD_INTERVAL_S : MIN_RELOAD_INTERVAL_S);
	pthread_mutex_unlock(&credentials->lock);
	aws_keys_release(&loaded.keys);
	return status;
}

int aws_credentials_create(const struct s3_options *options, const struct aws_profile *profile,
                           struct http_client *client, uint64_t patience_ns,
                           struct aws_credentials **out, struct error *error)
{
	AUTO(aws_credentials) credentials = malloc(sizeof(*credentials));
	const char *role = options->role ? options->role : "";

	if (!credentials)
		return error_no_memory(error);
	*credentials = (struct aws_credentials){
		.profile = profile,
		.client = client,
		.is_anonymous = options->anonymous,
		.ignores_environment = options->profile != NULL,
		.ask_role = strcasecmp(role, "container") == 0  ? aws_ask_container
	                    : strcasecmp(role, "instance") == 0 ? aws_ask_instance
	                                                        : NULL,
		.folder = getcwd(NULL, 0),
		.patience_ns = patience_ns,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (options->role_address && !(credentials->role_address = strdup(options->role_address)))
		return error_no_memory(error);

	int status = load_and_install(credentials, error);

	if (status == 0)
		*out = TAKE(credentials);
	return status;
}

void aws_credentials_free(struct aws_credentials *credentials)
{
	if (!credentials)
		return;
	aws_keys_release(&credentials->keys);
	free(credentials->role_address);
	free(credentials->folder);
	free(credentials);
}

int aws_credentials_get(struct aws_credentials *credentials, struct aws_keys *keys)
{
	const struct aws_keys *present = &credentials->keys;

	pthread_mutex_lock(&credentials->lock);
	int status = copy_keys(keys, present->access_key, present->secret_key, present->token);

	pthread_mutex_unlock(&credentials->lock);
	return status;
}

static bool is_same(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

void aws_credentials_distrust(struct aws_credentials *credentials, const struct aws_keys *keys)
{
	pthread_mutex_lock(&credentials->lock);
	if (is_same(keys->secret_key, credentials->keys.secret_key) &&
	    is_same(keys->token, credentials->keys.token))
		credentials->reload_time = time(NULL);
	pthread_mutex_unlock(&credentials->lock);
}

bool aws_credentials_are_due(struct aws_credentials *credentials)
{
	pthread_mutex_lock(&credentials->lock);
	bool due = credentials->reload_time != 0 && !credentials->cancelled &&
	           time(NULL) >= MAX(credentials->reload_time, credentials->earliest_reload_time);

	pthread_mutex_unlock(&credentials->lock);
	return due;
}

void aws_credentials_reload(struct aws_credentials *credentials)
{
	struct error error;

	if (load_and_install(credentials, &error) < 0 && !credentials->cancelled)
		log_warning("cannot reload the credentials: %s", error.message);
}

void aws_credentials_cancel(struct aws_credentials *credentials)
{
	credentials->cancelled = true;
}
