/* The rmcast command: picks a subcommand and runs it. */
#include "cli/common/command.h"
#include "cli/common/report.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <string.h>
#include <unistd.h>

static const command_t *const commands[] = {
    &command_pub,    &command_sub,   &command_cp,    &command_accept, &command_run,
    &command_ls,     &command_top,   &command_stats, &command_doctor, &command_bench,
    &command_keygen, &command_check, &command_dss,   &command_agent,  NULL};

static void print_overview(FILE *stream)
{
    fputs("usage: rmcast COMMAND [OPTION...] [ARGUMENT...]\n"
          "       rmcast --help | --version\n\n"
          "Reliable multicast between processes, on one host or many.\n\nCommands:\n",
          stream);
    for (const command_t *const *command = commands; *command != NULL; command++)
        fprintf(stream, "  %-6s %s\n", (*command)->name, (*command)->summary);
    fputs("\nExample, in two terminals:\n"
          "  rmcast sub news\n"
          "  echo hello | rmcast pub news --wait 1\n\n"
          "Exit status: 0 success, 1 bad input or output, 2 bad usage, 3 bad config or set-up,\n"
          "4 messages lost or undelivered, 5 no receivers, 6 timed out.\n"
          "'rmcast COMMAND --help' describes a command.\n",
          stream);
}

static int run_command(int argc, char **argv, bool wants_help)
{
    const command_t *const *command = commands;
    while (*command != NULL && strcmp((*command)->name, argv[0]) != 0)
        command++;
    if (*command == NULL)
        return report(STATUS_USAGE, "unknown command '%s'; see 'rmcast --help'", argv[0]);

    options_t options = {.given = OPTION_HELP};
    int status = wants_help ? STATUS_OK : options_parse(*command, argc, argv, &options);
    if (status == STATUS_OK && (options.given & OPTION_HELP))
        command_print_help(*command);
    else if (status == STATUS_OK)
        status = (*command)->run(&options);
    options_fini(&options);
    return status;
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_overview(stderr);
        return STATUS_USAGE;
    }
    bool wants_help = strcmp(argv[0], "help") == 0 || strcmp(argv[0], "--help") == 0 ||
                      strcmp(argv[0], "-h") == 0;
    if (wants_help && argc == 1)
        print_overview(stdout);
    else if (strcmp(argv[0], "--version") == 0)
        printf("rmcast %s\n", rmc_version());
    else
        return run_command(argc - wants_help, argv + wants_help, wants_help);
    return STATUS_OK;
}

/* Opens /dev/null on each closed standard descriptor, so that no socket gets that number and is
 * taken for the input or output. /dev/null is opened in the wrong direction, so using the
 * descriptor still fails. */
static void reserve_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv)
{
    reserve_standard_descriptors();
    setlocale(LC_CTYPE, "C.UTF-8");
    /* Whole lines, so that those of several ranks do not mix. */
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);

    int status = dispatch(argc - 1, argv + 1);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == STATUS_OK)
        return report(STATUS_FAILED, "cannot write the output: %s", strerror(errno));
    return status;
}
