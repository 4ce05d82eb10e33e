#pragma once

/*
 * Calls @visit for each open descriptor from @lowest on, which it may close. This makes only system
 * calls, so it is safe after a fork. closefrom() needs glibc 2.34.
 */
void descriptors_visit(int lowest, void (*visit)(int fd, void *context), void *context);

/* Closes those but the ones in @kept, which ends with -1. */
void descriptors_close(int lowest, const int *kept);

/* Over a Unix socket. Both give a negative errno if they fail. */
int descriptor_send(int socket, int fd);
int descriptor_receive(int socket);

/* As far as this process may. */
void descriptors_raise_limit(void);
