/* libfabric's tcp provider never frees a socket that it has accepted if the listener is closed
 * before the peer's request has come, as happens when a test ends within milliseconds. Its library
 * has no symbols to name, so this exempts all that it allocates. The programs that test the fabric
 * itself do not link this file, and still find an object that rmcast fails to close. */
#include <sanitizer/lsan_interface.h>

const char *__lsan_default_suppressions(void)
{
    return "leak:libfabric.so\n";
}

const char *__lsan_default_options(void)
{
    return "print_suppressions=0";
}
