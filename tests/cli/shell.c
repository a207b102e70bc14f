#include "cli/shell.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

rmc_lab_t *lab;

static char directory[] = "/tmp/rmcast-cli-XXXXXX";

void shell_init(void)
{
    lab = rmc_lab_create(4);
    cr_assert(mkdtemp(directory) != NULL && chdir(directory) == 0);
    cr_assert(mkdir("bin", 0700) == 0 && symlink(RMC_CLI, "bin/rmcast") == 0);

    char *path;
    cr_assert_gt(asprintf(&path, "%s/bin:%s", directory, getenv("PATH")), 0);
    setenv("PATH", path, 1);
    free(path);
    static const char *const variables[] = {"RMCAST_CONFIG", "RMCAST_JOB", "RMCAST_RANK",
                                            "RMCAST_SIZE", "RMCAST_BOOTSTRAP"};
    for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++)
        unsetenv(variables[i]);
    succeeds("cp '" RMC_SOURCE_DIR "/conf/cluster.json' net.json; rmcast keygen job.key");
}

void shell_fini(void)
{
    if (lab != NULL)
        rmc_lab_shell(lab, 1, "rm -rf %s", directory);
    rmc_lab_destroy(lab);
}

static pid_t spawn(int host, const char *line, int stdout_fd, int stderr_fd)
{
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const char *argv[] = {"bash", "-e", "-o", "pipefail", "-c", line, NULL};
    pid_t pid = rmc_lab_spawn(
        lab, host,
        &(rmc_lab_command_t){
            .argv = argv, .stdin_fd = nothing, .stdout_fd = stdout_fd, .stderr_fd = stderr_fd});
    close(nothing);
    return pid;
}

pid_t start_on(int host, const char *line)
{
    return spawn(host, line, 0, 0);
}

pid_t start(const char *line)
{
    return start_on(1, line);
}

void expect_exit(pid_t pid, int status)
{
    int actual = rmc_lab_wait(lab, pid);
    cr_assert_eq(actual, status, "exit status %d, not %d", actual, status);
}

void succeeds(const char *line)
{
    int status = rmc_lab_wait(lab, start(line));
    cr_assert_eq(status, 0, "exit status %d from: %s", status, line);
}

/* What the line writes to one stream, until the next call. */
static const char *capture(const char *line, int stream, int status)
{
    static char text[8192];
    int fd = open("captured", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int actual = rmc_lab_wait(
        lab, spawn(1, line, stream == STDOUT_FILENO ? fd : 0, stream == STDERR_FILENO ? fd : 0));
    ssize_t size = pread(fd, text, sizeof(text) - 1, 0);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    cr_assert_eq(actual, status, "exit status %d, not %d, from: %s\n%s", actual, status, line,
                 text);
    return text;
}

void prints(const char *line, const char *expected)
{
    const char *text = capture(line, STDOUT_FILENO, 0);
    cr_assert_str_eq(text, expected, "%s\nprinted <%s>, not <%s>", line, text, expected);
}

void fails(const char *line, int status, const char *message_part)
{
    const char *text = capture(line, STDERR_FILENO, status);
    cr_assert(strstr(text, message_part) != NULL, "<%s> lacks <%s>", text, message_part);
    cr_assert_str_eq(strchrnul(text, '\n'), "\n", "not one line: <%s>", text);
}

void json_holds(const char *file, const char *condition)
{
    static const char script[] = "import json, sys\n"
                                 "j = [json.loads(line) for line in open(sys.argv[1], 'rb')]\n"
                                 "assert eval(sys.argv[2]), j\n";
    const char *argv[] = {"python3", "-I", "-S", "-c", script, file, condition, NULL};
    expect_exit(rmc_lab_spawn(lab, 1, &(rmc_lab_command_t){.argv = argv}), 0);
}

void await(const char *condition)
{
    char line[512];
    snprintf(line, sizeof(line), "until %s; do ((SECONDS < 30)); sleep 0.01; done 2>/dev/null",
             condition);
    succeeds(line);
}

void await_node(void)
{
    await("grep -q @ /proc/net/unix");
}

int open_fifo(void)
{
    unlink("feed");
    cr_assert_eq(mkfifo("feed", 0600), 0);
    int fd = open("feed", O_RDWR | O_CLOEXEC);
    cr_assert_geq(fd, 0);
    return fd;
}

void feed(int fd, const char *text)
{
    cr_assert_eq(write(fd, text, strlen(text)), (ssize_t)strlen(text));
}
