#include "store/s3/aws_credentials.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "store/s3/aws_sources.h"

#define RELOAD_AHEAD_S 300
#define MIN_RELOAD_INTERVAL_S 1
#define FAILED_RELOAD_INTERVAL_S 10

#define NEEDS_AWS " needs `aws configure export-credentials` (AWS CLI 2)"
#define EXPORT_CREDENTIALS \
	"AWS_CLI_AUTO_PROMPT=off exec aws configure export-credentials --format process --profile=\"$1\""
/* An aws too old for the profile would go on down its chain, to other keys. */
#define WITHOUT_FALLBACK                                                                    \
	"unset AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_CONTAINER_CREDENTIALS_FULL_URI; " \
	"AWS_EC2_METADATA_DISABLED=true BOTO_CONFIG=/dev/null "

struct aws_credentials {
	const struct aws_profile *profile;
	struct http_client *client;
	bool is_anonymous, ignores_environment;
	int (*ask_role)(struct http_client *, const char *address, char **json, struct error *);
	char *role_address;
	uint64_t patience_ns;
	atomic_bool cancelled;
	const char *source; /* of the first keys, and so of all later ones */

	/* These times are of the wall clock, which goes on while a machine sleeps. */
	pthread_mutex_t lock;
	struct aws_keys keys;
	time_t reload_time; /* 0: not before the keys are refused */
	time_t earliest_reload_time;
};

/* One pass down the chain of sources. Each gives either keys or a document. */
struct search {
	struct aws_credentials *credentials;
	struct aws_profile *profile; /* as the files stand now */
	const char *source;          /* for messages; NULL if there is none */
	char *json;
	struct aws_keys keys;
	time_t expiry; /* 0: not known */
	struct error *error;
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

static int take_keys(struct search *search, const char *access_key, const char *secret_key,
                     const char *token)
{
	if (!access_key || !*access_key)
		return error_say(search->error, -EINVAL, "gives no access key id");
	if (!secret_key || !*secret_key)
		return error_say(search->error, -EINVAL, "gives no secret access key");
	if (strpbrk(access_key, "\r\n") || strpbrk(secret_key, "\r\n") ||
	    (token && strpbrk(token, "\r\n")))
		return error_say(search->error, -EINVAL, "gives a key with a line break in it");
	if (copy_keys(&search->keys, access_key, secret_key, token) < 0)
		return error_no_memory(search->error);
	return 0;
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

static int parse_document(struct search *search)
{
	json_auto_t *document = json_loads(search->json, 0, NULL);

	if (!document)
		return error_say(search->error, -EBADMSG, "gives something that is not JSON");
	search->expiry = parse_time(member(document, "Expiration"));
	return take_keys(search, member(document, "AccessKeyId"),
	                 member(document, "SecretAccessKey"),
	                 FIRST_OF(member(document, "SessionToken"), member(document, "Token")));
}

/* To botocore an empty value is set, and hides those after it. */
static const char *key_of(const struct search *search, const char *key)
{
	return FIRST_OF(aws_profile_get_in(search->profile, AWS_CREDENTIALS, key),
	                aws_profile_get_in(search->profile, AWS_CONFIG, key));
}

static const char *variable_or_key(const struct search *search, const char *name, const char *key)
{
	return FIRST_OF(search->credentials->ignores_environment ? NULL : getenv(name),
	                key_of(search, key), "");
}

static const char *access_key_in(const struct search *search, enum aws_section section)
{
	return aws_profile_get_in(search->profile, section, "aws_access_key_id");
}

/* Keys of two files are never mixed. */
static int use_keys(struct search *search, const char *source, enum aws_section section)
{
	const struct aws_profile *profile = search->profile;
	const char *token = FIRST_OF(aws_profile_get_in(profile, section, "aws_security_token"),
	                             aws_profile_get_in(profile, section, "aws_session_token"));

	search->source = source;
	return take_keys(search, access_key_in(search, section),
	                 aws_profile_get_in(profile, section, "aws_secret_access_key"),
	                 section <= AWS_CONFIG ? token : NULL);
}

static int run(struct search *search, const char *source, const char *command)
{
	search->source = source;
	return aws_ask_process(command, search->profile, search->credentials->patience_ns,
	                       &search->credentials->cancelled, &search->json, search->error);
}

/* In the order of botocore's chain. A source that is set up but fails ends the search. */
static int search_profile(struct search *search)
{
	const char *command = key_of(search, "credential_process");
	struct aws_web_identity identity = {
		variable_or_key(search, "AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file"),
		variable_or_key(search, "AWS_ROLE_ARN", "role_arn"),
		variable_or_key(search, "AWS_ROLE_SESSION_NAME", "role_session_name"),
	};

	if (key_of(search, "role_arn") && !key_of(search, "web_identity_token_file"))
		return run(search, "role_arn" NEEDS_AWS, EXPORT_CREDENTIALS);
	if (*identity.token_file) {
		search->source = "web identity";
		return aws_ask_sts(search->credentials->client, search->profile, identity,
		                   &search->json, search->error);
	}
	if (key_of(search, "sso_session") || key_of(search, "sso_role_name") ||
	    key_of(search, "sso_account_id"))
		return run(search, "SSO" NEEDS_AWS, WITHOUT_FALLBACK EXPORT_CREDENTIALS);
	if (access_key_in(search, AWS_CREDENTIALS))
		return use_keys(search, "the credentials file", AWS_CREDENTIALS);
	if (key_of(search, "login_session") && (command || access_key_in(search, AWS_CONFIG)))
		return error_say(search->error, -EINVAL,
		                 "the profile has login_session and other credentials; remove one");
	if (key_of(search, "login_session"))
		return run(search, "login_session" NEEDS_AWS, WITHOUT_FALLBACK EXPORT_CREDENTIALS);
	if (command)
		return run(search, "credential_process", command);
	if (access_key_in(search, AWS_CONFIG))
		return use_keys(search, "the config file", AWS_CONFIG);
	if (aws_environment("AWS_CREDENTIAL_FILE"))
		return error_say(search->error, -ENOTSUP,
		                 "AWS_CREDENTIAL_FILE is not supported; use ~/.aws/credentials");
	for (enum aws_section boto = AWS_SYSTEM_BOTO; boto <= AWS_USER_BOTO; boto++)
		if (access_key_in(search, boto))
			return use_keys(search, "boto's file", boto);
	return 0;
}

static int search_chain(struct search *search)
{
	const struct aws_credentials *credentials = search->credentials;

	if (credentials->is_anonymous)
		return 0;
	if (credentials->ask_role) {
		search->source = "s3_role";
		return credentials->ask_role(credentials->client, credentials->role_address,
		                             &search->json, search->error);
	}
	if (aws_environment("AWS_ACCESS_KEY_ID") && !credentials->ignores_environment) {
		search->source = "the environment";
		return take_keys(search, getenv("AWS_ACCESS_KEY_ID"),
		                 getenv("AWS_SECRET_ACCESS_KEY"),
		                 FIRST_OF(aws_environment("AWS_SECURITY_TOKEN"),
		                          getenv("AWS_SESSION_TOKEN")));
	}

	int status = aws_profile_reload(credentials->profile, &search->profile, search->error);

	return status < 0 ? status : search_profile(search);
}

static bool is_same(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

static int load(struct aws_credentials *credentials, struct error *error)
{
	struct search search = {.credentials = credentials, .error = error};
	int status = search_chain(&search);

	if (status == 0 && search.json)
		status = parse_document(&search);
	if (status < 0 && search.source)
		error_prefix(error, "%s", search.source);
	/* A file that is caught while it is being rewritten must not make us someone else. */
	if (status == 0 && credentials->source && !is_same(search.source, credentials->source))
		status = error_say(error, -ENOENT, "%s: no longer gives the keys",
		                   credentials->source);

	time_t now = time(NULL), left_s = search.expiry - now;

	pthread_mutex_lock(&credentials->lock);
	if (status == 0) {
		struct aws_keys old = credentials->keys;

		credentials->source = search.source;
		credentials->keys = search.keys;
		search.keys = old;
		credentials->reload_time =
			search.expiry ? search.expiry - MIN(left_s / 2, RELOAD_AHEAD_S) : 0;
	}
	credentials->earliest_reload_time =
		now + (status < 0 ? FAILED_RELOAD_INTERVAL_S : MIN_RELOAD_INTERVAL_S);
	pthread_mutex_unlock(&credentials->lock);
	aws_keys_release(&search.keys);
	aws_profile_free(search.profile);
	free(search.json);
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
		.patience_ns = patience_ns,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (options->role_address && !(credentials->role_address = strdup(options->role_address)))
		return error_no_memory(error);

	int status = load(credentials, error);

	if (status < 0)
		return status;
	if (!credentials->source && !options->anonymous &&
	    (aws_environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
	     aws_environment("AWS_CONTAINER_CREDENTIALS_FULL_URI")))
		log_warning("requests are not signed: the container's keys need s3_role=container");
	*out = TAKE(credentials);
	return 0;
}

void aws_credentials_free(struct aws_credentials *credentials)
{
	if (!credentials)
		return;
	aws_keys_release(&credentials->keys);
	free(credentials->role_address);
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

	if (load(credentials, &error) < 0 && !credentials->cancelled)
		log_warning("cannot reload the credentials: %s", error.message);
}

void aws_credentials_cancel(struct aws_credentials *credentials)
{
	credentials->cancelled = true;
}
