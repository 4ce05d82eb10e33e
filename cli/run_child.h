/* The command that `run` runs, and the signals that are meant for it. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Call it first. Holds back the signals that schedulers send as warnings. */
void run_child_prepare(void);

/*
 * Runs @argv to its end, passing signals on. Gives its status as a shell would. Signals stay held
 * back afterwards, so that none cuts the clean-up short.
 */
int run_child(char **argv);

/*
 * Passes signals on to a @process further down, and gives its status, which its parent sends over
 * @socket before a SIGCHLD. Of the other signals, those in @mask stay blocked.
 */
int run_child_relay(pid_t process, int socket, sigset_t mask);

/* What a shell makes of a status from waitpid(). */
int run_child_status(int how);

/* Sleeps for a moment, after run_child(). False if a signal asks for an end. */
bool run_child_pause(void);
