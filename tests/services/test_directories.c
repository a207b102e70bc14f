/* Carrying the files that were not sent from an old tree to its new copy. */
#include "services/files/directory.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

static void shell(const char *line)
{
    cr_assert_eq(system(line), 0, "failed: %s", line); // NOLINT(cert-env33-c)
}

static void keep_key(void *key)
{
    (void)key;
}

Test(directories, a_second_pass_repeats_what_a_program_did_after_the_first)
{
    char scratch[] = "/tmp/rmcast-carry-XXXXXX";
    struct timespec began;
    void *linked = NULL;

    cr_assert(mkdtemp(scratch) != NULL && chdir(scratch) == 0);
    int base = open(".", O_RDONLY | O_CLOEXEC);
    const rmc_file_place_t old = {base, "old"}, fresh = {base, "new"};
    shell("mkdir -p old/d new; for f in sent saved d/saved removed kept; do echo 1 >old/$f; done;"
          "echo 2 >new/sent");
    clock_gettime(CLOCK_REALTIME_COARSE, &began);
    cr_assert(rmc_directory_carry(old, fresh, &(rmc_carry_t){.linked = &linked}));
    shell("for f in saved d/saved added; do echo 2 >next; mv next old/$f; done; rm old/removed");
    cr_assert(rmc_directory_carry(old, fresh, &(rmc_carry_t){.since = &began, .linked = &linked}));
    shell("test \"$(grep -r . new | sort | xargs)\" ="
          " 'new/added:2 new/d/saved:2 new/kept:1 new/saved:2 new/sent:2' && rm -r \"$(pwd)\"");
    tdestroy(linked, keep_key);
}
