/* How the lab reports a failure in a program that is not a test. Child processes die with it. */
#include "support/lab.h"

#include <err.h>
#include <stdarg.h>
#include <stdlib.h>

void rmc_lab_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vwarnx(format, arguments);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void rmc_lab_skip(const char *reason)
{
    errx(EXIT_FAILURE, "%s", reason);
}
