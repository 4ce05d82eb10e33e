/* A FUSE session, from mount to unmount. */
#pragma once

#include "fs/mount_options.h"

struct server;

/* Opens the image and mounts it on the resolved @path. Starts threads. */
int session_open(const char *location, const char *path, const struct mount_options *options,
                 struct server **out, struct error *error);

/* Serves until the folder is unmounted or the daemon is told to end. */
int session_serve(struct server *server, struct error *error);

void session_close(struct server *server);
DEFINE_AUTO(server, session_close);
