/* Defines the inline calls of dss.h as functions, for languages that cannot use a C header. */
#include <rmcast/error.h>

/* NOLINTNEXTLINE(clang-diagnostic-missing-prototypes): a macro defines most of them */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#define RMC_INLINE RMC_API
#include <rmcast/dss.h>
