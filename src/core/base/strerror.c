#include <rmcast/error.h>

#define DESCRIBE(name, value, text)                                                                \
    case name:                                                                                     \
        return text;

const char *rmc_strerror(int code)
{
    switch (code) {
        RMC_ERRORS(DESCRIBE)
    default:
        return code >= 0 ? "success" : "unknown error";
    }
}
