#include "cli/run_child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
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

bool run_child_pause(void)
{
	sigset_t endings = signal_set(false, true);

	return sigtimedwait(&endings, NULL, &(struct timespec){.tv_nsec = 100 * NS_PER_MS}) < 0;
}

static void become_command(char **argv, pid_t parent)
{
	/* If we are killed the mount goes, and the command had better know. */
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (getppid() != parent)
		_exit(128 + SIGTERM);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
	execvp(argv[0], argv);

	int cause = errno;

	log_error("cannot run %s: %s", argv[0], strerror(cause));
	_exit(cause == ENOENT ? 127 : 126);
}

static bool is_from_keyboard(const siginfo_t *signal)
{
	return signal->si_code == SI_KERNEL &&
	       (signal->si_signo == SIGINT || signal->si_signo == SIGQUIT);
}

/* From here on, these signals wait until they are asked for. */
static sigset_t block_signals(void)
{
	sigset_t signals = signal_set(true, true);

	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signals;
}

int run_child_status(int how)
{
	return WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
}

/* Gives the child's status, which may also come over @socket. */
static int forward_signals(pid_t child, sigset_t signals, int socket)
{
	for (;;) {
		siginfo_t signal;
		int status;

		for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
			if (ended == child)
				return run_child_status(status);
		if (recv(socket, &status, sizeof(status), MSG_DONTWAIT) == sizeof(status))
			return status;
		if (sigwaitinfo(&signals, &signal) < 0 || signal.si_signo == SIGCHLD)
			continue;
		/* A terminal sends Ctrl-C there too, and a second would mean "at once". */
		if (!is_from_keyboard(&signal) || getpgid(child) != getpgrp())
			kill(child, signal.si_signo);
	}
}

/*
 * A wrapping shell dies of a signal at once, while the program below it writes a checkpoint. One
 * signal may reach us several times, by way of other wrappers, so only the keyboard ends this wait.
 */
static void await_orphans(sigset_t signals)
{
	uint64_t deadline_ns = clock_now_ns() + ORPHANS_GRACE_S * NS_PER_S;
	const struct timespec quiet = {.tv_nsec = 300 * NS_PER_MS};
	bool has_told = false;
	siginfo_t signal;

	for (pid_t ended;
	     (ended = waitpid(-1, NULL, WNOHANG)) >= 0 && clock_now_ns() < deadline_ns;) {
		if (ended > 0)
			continue;
		if (sigtimedwait(&signals, &signal, &quiet) > 0) {
			if (is_from_keyboard(&signal))
				return;
		} else if (!has_told) {
			log_notice("waiting for the programs that the command has left running");
			has_told = true;
		}
	}
}

void run_child_prepare(void)
{
	sigset_t warnings = signal_set(true, false);

	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &warnings, &original_mask);

	/* A container's first process would inherit the daemon, and take it for an orphan. */
	pid_t child = getpid() == 1 ? fork() : 0;

	if (child > 0)
		_exit(forward_signals(child, block_signals(), -1));
}

int run_child_relay(pid_t process, int socket, sigset_t mask)
{
	sigset_t signals = block_signals();

	sigorset(&mask, &mask, &signals);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	return forward_signals(process, signals, socket);
}

int run_child(char **argv)
{
	sigset_t signals = block_signals();
	pid_t parent = getpid();

	prctl(PR_SET_CHILD_SUBREAPER, 1);
	fflush(NULL);

	pid_t child = fork();

	if (child == 0)
		become_command(argv, parent);
	/* A closed pipe must not come between the report and the unmounting. */
	signal(SIGPIPE, SIG_IGN);
	if (child < 0) {
		log_error("cannot start %s: %s", argv[0], strerror(errno));
		return EXIT_FAILED;
	}

	int status = forward_signals(child, signals, -1);

	if (status > 128 && sigismember(&signals, status - 128) == 1)
		await_orphans(signals);
	return status;
}
