#include "cli/run_child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/command.h"

#define ORPHANS_GRACE_S 120

static const int warning_signals[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU};
static const int ending_signals[] = {SIGTERM, SIGINT, SIGHUP, SIGQUIT};

static sigset_t original_mask;

static sigset_t signal_set(bool warnings, bool endings)
{
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; warnings && i < ARRAY_SIZE(warning_signals); i++)
		sigaddset(&set, warning_signals[i]);
	for (size_t i = 0; endings && i < ARRAY_SIZE(ending_signals); i++)
		sigaddset(&set, ending_signals[i]);
	return set;
}

void run_child_prepare(void)
{
	sigset_t warnings = signal_set(true, false);

	sigprocmask(SIG_BLOCK, &warnings, &original_mask);
}

bool run_child_pause(void)
{
	sigset_t endings = signal_set(false, true);

	return sigtimedwait(&endings, NULL, &(struct timespec){.tv_nsec = 100 * NS_PER_MS}) < 0;
}

static void become_command(char **argv)
{
	/* If we are killed the mount goes, and the command had better know. */
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	execvp(argv[0], argv);

	int cause = errno;

	log_error("cannot run %s: %s", argv[0], strerror(cause));
	_exit(cause == ENOENT ? 127 : 126);
}

/* A terminal has sent its Ctrl-C to the command as well, and a second would mean "at once". */
static bool is_from_keyboard(const siginfo_t *signal, pid_t child)
{
	return signal->si_code == SI_KERNEL && signal->si_signo != SIGHUP &&
	       getpgid(child) == getpgrp();
}

/* Gives the child's wait status. */
static int forward_signals(pid_t child, const sigset_t *signals, bool *terminated)
{
	for (;;) {
		siginfo_t signal;
		int status;

		for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
			if (ended == child)
				return status;
		if (sigwaitinfo(signals, &signal) < 0 || signal.si_signo == SIGCHLD)
			continue;
		*terminated |= signal.si_signo == SIGTERM;
		if (!is_from_keyboard(&signal, child))
			kill(child, signal.si_signo);
	}
}

/* A wrapping shell dies of SIGTERM at once, while the program below it writes a checkpoint. */
static void await_orphans(void)
{
	uint64_t deadline_ns = clock_now_ns() + ORPHANS_GRACE_S * NS_PER_S;

	for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) >= 0;)
		if (ended == 0 && (clock_now_ns() > deadline_ns || !run_child_pause()))
			return;
}

int run_child(char **argv)
{
	sigset_t signals = signal_set(true, true);
	bool terminated = false;

	sigaddset(&signals, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	fflush(NULL);

	pid_t child = fork();

	if (child == 0)
		become_command(argv);
	if (child < 0) {
		log_error("cannot start %s: %s", argv[0], strerror(errno));
		return EXIT_FAILED;
	}

	int status = forward_signals(child, &signals, &terminated);

	/* A closed pipe must not come between the report and the unmounting. */
	signal(SIGPIPE, SIG_IGN);
	if (!WIFSIGNALED(status))
		return WEXITSTATUS(status);
	if (WTERMSIG(status) == SIGTERM) {
		/* The SIGTERM that went to every process may still be on its way to us. */
		if (!terminated)
			run_child_pause();
		await_orphans();
	}
	return 128 + WTERMSIG(status);
}
