# Asking a launcher through PMIx needs libpmix's headers now, and the library only when it is asked.

if(RMC_PMIX)
    pkg_check_modules(RMC_LIBPMIX QUIET pmix>=3)
endif()
if(NOT RMC_LIBPMIX_FOUND OR NOT RMC_PMIX)
    message(STATUS "Without PMIx, so only launchers that speak PMI-1 can be asked")
    return()
endif()

list(TRANSFORM RMC_LIBPMIX_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE pmix_options)
set_source_files_properties(src/bootstrap/pmix.c PROPERTIES COMPILE_OPTIONS "${pmix_options}")
add_compile_definitions(RMC_HAVE_PMIX)
