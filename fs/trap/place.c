#include "fs/trap/place.h"

#include <fcntl.h>
#include <string.h>

#include "base/path_list.h"

#define MAX_LINKS_FOLLOWED 40 /* as in Linux */

struct walk {
	struct call *call;
	const struct mount_set *mounts;
	bool makes_real;
	int links_left;

	struct place place;
	char outside[PATH_MAX]; /* while it has no mount: the path, without links; "" is the root */
};

static int follow(struct walk *walk, char *path, bool follows_link, bool asks_for_link);

static int arrive(struct walk *walk)
{
	const struct node *node = &walk->place.node;

	if (!walk->makes_real || !(S_ISDIR(node->mode) || S_ISLNK(node->mode)))
		return 0;
	return skeleton_add(walk->place.mount->folder, walk->place.mount->dataset, node);
}

static int enter(struct walk *walk, struct trap_mount *mount, uint32_t node)
{
	if (walk->makes_real || mount->dataset->changes)
		thread_may_wait();
	walk->place.mount = mount;
	walk->place.has_entered = true;
	walk->place.name[0] = '\0';
	return dataset_node(mount->dataset, node, &walk->place.node) ?: arrive(walk);
}

static int go_up(struct walk *walk)
{
	struct trap_mount *mount = walk->place.mount;

	if (mount && walk->place.node.number != ROOT_NODE)
		return enter(walk, mount, walk->place.node.parent);
	if (mount)
		memcpy(walk->outside, TAKE(walk->place.mount)->folder, PATH_MAX);
	if (walk->outside[0])
		*strrchr(walk->outside, '/') = '\0';
	return 0;
}

/* These two give 1 for a link, and then its @target, and stay in its folder. */
static int step_inside(struct walk *walk, const char *name, bool follows_link, char *target)
{
	struct dataset *dataset = walk->place.mount->dataset;
	struct node folder = walk->place.node;
	int status = dataset_lookup(dataset, &folder, name, &walk->place.node) ?: arrive(walk);

	walk->place.folder = folder;
	snprintf(walk->place.name, sizeof(walk->place.name), "%s", name);
	if (status < 0 || !follows_link || !S_ISLNK(walk->place.node.mode))
		return status;
	status = dataset_target(dataset, &walk->place.node, target);
	walk->place.node = folder;
	return status < 0 ? status : 1;
}

static ssize_t read_link(const struct walk *walk, char *target)
{
	pid_t thread = (pid_t)walk->call->stopped.thread;

	thread_may_wait();
	if (strcmp(walk->outside, "/proc/self") == 0 ||
	    strcmp(walk->outside, "/proc/thread-self") == 0)
		return sprintf(target, "%d", (int)thread);
	return readlink(walk->outside, target, PATH_MAX - 1);
}

static int step_outside(struct walk *walk, const char *name, bool follows_link, char *target)
{
	size_t length = strlen(walk->outside);
	bool leads_to_mount = false;

	if (snprintf(walk->outside + length, PATH_MAX - length, "/%s", name) >=
	    (int)(PATH_MAX - length))
		return -ENAMETOOLONG;
	for (size_t i = 0; i < walk->mounts->count; i++) {
		const char *rest = path_below(walk->outside, walk->mounts->items[i]->folder);

		if (rest && !*rest)
			return enter(walk, walk->mounts->items[i], ROOT_NODE);
		leads_to_mount |= rest != NULL;
	}
	if (leads_to_mount || !follows_link)
		return 0;

	ssize_t target_bytes = read_link(walk, target);

	if (target_bytes < 0)
		return errno == EINVAL ? 0 : -errno;
	target[target_bytes] = walk->outside[length] = '\0';
	return 1;
}

/* Takes the text of a link, which in /proc may stand for a descriptor of ours. */
static int follow_link(struct walk *walk, char *target, bool only_if_ours)
{
	struct descriptor_name name = descriptor_parse(target, walk->mounts);

	walk->place.is_link_in_proc = name.mount && only_if_ours;
	if (name.mount)
		return enter(walk, name.mount, name.node);
	if (only_if_ours)
		return 0;
	return --walk->links_left < 0 ? -ELOOP : follow(walk, target, true, false);
}

static int follow(struct walk *walk, char *path, bool follows_link, bool asks_for_link)
{
	char target[PATH_MAX];
	int status = 0;

	if (path[0] == '/') {
		walk->place.mount = NULL;
		walk->outside[0] = '\0';
	}
	for (char *rest = path; status == 0 && rest;) {
		const char *name = strsep(&rest, "/");
		bool follows = rest || follows_link;

		if (walk->place.mount && !S_ISDIR(walk->place.node.mode))
			return -ENOTDIR;
		if (strcmp(name, "..") == 0)
			status = go_up(walk);
		else if (strcmp(name, ".") == 0)
			walk->place.name[0] = '\0';
		else if (name[0] == '\0')
			continue;
		else if (walk->place.mount)
			status = step_inside(walk, name, follows, target);
		else
			status = step_outside(walk, name, follows || asks_for_link, target);

		bool is_link = status == 1;

		walk->place.lacks_last_name = status == -ENOENT;
		if (is_link)
			status = follow_link(walk, target, !follows);
		walk->place.is_past_link = is_link && rest && !follows_link;
		walk->place.lacks_last_name &= !rest || !rest[strspn(rest, "/")];
	}
	return status;
}

/* A path with no link in it cannot get into a folder without naming it. One call finds that out. */
static bool is_plainly_outside(const struct mount_set *mounts, const char *path, bool follows_link)
{
	struct open_request how = {O_PATH | O_CLOEXEC | (follows_link ? 0 : O_NOFOLLOW),
	                           .resolve = OPEN_NO_SYMLINKS | OPEN_CACHED};

	for (size_t i = 0; i < mounts->count; i++)
		if (strstr(path, strrchr(mounts->items[i]->folder, '/')))
			return false;

	AUTO_CLOSE int fd = (int)syscall(CALL_OPENAT2, AT_FDCWD, path, &how, sizeof(how));

	return fd >= 0 || errno == ENOENT;
}

/* Of what really lies in a mount's folder, only the skeleton stands for the dataset. */
static void find_descriptor(struct walk *walk, char *link)
{
	for (size_t i = 0; i < walk->mounts->count; i++) {
		if (!path_below(walk->mounts->items[i]->folder, link))
			continue;
		if (follow(walk, link, false, false) < 0 || !S_ISDIR(walk->place.node.mode))
			walk->place = (struct place){0};
		return;
	}
}

static int find(struct walk *walk, struct naming naming)
{
	char text[2 * PATH_MAX], path[PATH_MAX] = {0};

	if ((naming.path && call_read_path(walk->call, naming.path, path) < 0) ||
	    (!path[0] && !naming.may_be_empty))
		return 0;
	walk->place.ends_in_slash = path[0] && path[strlen(path) - 1] == '/';
	text[0] = '\0';
	if (path[0] != '/' && (call_read_link(walk->call, naming.fd, text) < 0 || text[0] != '/'))
		return 0;

	struct descriptor_name start = descriptor_parse(text, walk->mounts);

	if (start.mount) {
		int status = enter(walk, start.mount, start.node);

		if (status == 0 && walk->makes_real && S_ISDIR(walk->place.node.mode))
			status = handle_become_real(walk->call, naming.fd, start.mount,
			                            &walk->place.node);
		walk->place.kind = path[0] ? DESCRIPTOR_OTHER : start.kind;
		return status < 0 || !path[0] ? status
		                              : follow(walk, path, naming.follows_link, false);
	}
	if (!path[0]) {
		find_descriptor(walk, text);
		return 0;
	}
	stpcpy(stpcpy(text + strlen(text), "/"), path);
	if (is_plainly_outside(walk->mounts, text, naming.follows_link))
		return 0;
	return follow(walk, text, naming.follows_link, naming.asks_for_link);
}

static struct place walk_along(struct call *call, const struct mount_set *mounts,
                               struct naming naming, bool makes_real)
{
	struct walk walk;

	walk.call = call;
	walk.mounts = mounts;
	walk.makes_real = makes_real;
	walk.links_left = MAX_LINKS_FOLLOWED;
	walk.place = (struct place){0};
	walk.outside[0] = '\0';
	walk.place.status = find(&walk, naming);
	walk.place.fd = naming.fd;
	return walk.place;
}

struct place place_find(struct call *call, const struct mount_set *mounts, struct naming naming)
{
	return walk_along(call, mounts, naming, false);
}

int place_make_real(struct call *call, const struct mount_set *mounts, struct naming naming)
{
	struct place place = walk_along(call, mounts, naming, true);

	return place.mount ? place.status : 0;
}
