if(NOT CMAKE_CROSSCOMPILING)
    pkg_check_modules(RMC_CRITERION REQUIRED IMPORTED_TARGET criterion)
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support OBJECT ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC rmcast_internals)
if(CMAKE_CROSSCOMPILING)
    target_sources(test_support PRIVATE cross/runner.c)
else()
    target_sources(test_support PRIVATE ${PROJECT_SOURCE_DIR}/cmake/criterion_teardown.c)
    target_link_libraries(test_support PUBLIC PkgConfig::RMC_CRITERION)
endif()
target_compile_definitions(test_support PUBLIC
    RMC_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
    RMC_BINARY_DIR="${PROJECT_BINARY_DIR}"
    RMC_CLI="${PROJECT_BINARY_DIR}/rmcast"
    RMC_EXAMPLES_DIR="${PROJECT_BINARY_DIR}/examples")
# Criterion's assertions expand to a lot of code, which is slow to optimise and narrows integers.
target_compile_options(test_support PUBLIC -O1 -Wno-conversion)
if(RMC_EXHAUSTIVE)
    target_compile_definitions(test_support PUBLIC RMC_JOB_EXHAUSTIVE)
endif()
if(RMC_SANITIZE MATCHES thread)
    target_sources(test_support PRIVATE ${PROJECT_SOURCE_DIR}/cmake/criterion_tsan.c)
elseif(RMC_SANITIZE MATCHES address)
    target_sources(test_support PRIVATE ${PROJECT_SOURCE_DIR}/cmake/criterion_asan.c)
endif()

# Each folder of C files, with its subfolders, is one Criterion program. transports/fabric needs
# libfabric, and so is a program of its own.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.c */*/*.c)
list(TRANSFORM folders REPLACE "/.*" "")
list(APPEND folders transports/fabric)
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders support package cross runner)
if(NOT TARGET rmcast_fabric)
    list(REMOVE_ITEM folders transports/fabric vm)
endif()
# MPI libraries are not built for sanitizers.
if(RMC_SANITIZE)
    list(REMOVE_ITEM folders launchers)
endif()
# ThreadSanitizer has nothing to find in these.
set(single_threaded config dss sim)
foreach(folder ${folders})
    cmake_path(GET folder FILENAME name)
    file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
         ${folder}/*.c ${folder}/*/*.c)
    list(FILTER sources EXCLUDE REGEX "^${folder}/(fabric|shim)/")
    add_executable(test_${name} ${sources})
    target_link_libraries(test_${name} PRIVATE test_support rmcast_internals)
    # `./dev verbs` runs test_vm, in a guest.
    if(name STREQUAL vm OR (RMC_SANITIZE MATCHES thread AND name IN_LIST single_threaded))
        set_target_properties(test_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
        continue()
    endif()
    add_test(NAME ${name}
             COMMAND bash ${PROJECT_SOURCE_DIR}/cmake/run_criterion.sh $<TARGET_FILE:test_${name}>)
    # Beside ASan, gcc's UBSan ignores log_path and reports on stderr.
    set_tests_properties(${name} PROPERTIES
        TIMEOUT 600 FAIL_REGULAR_EXPRESSION ": runtime error: " SKIP_RETURN_CODE 77)
endforeach()

if(RMC_SANITIZE MATCHES address)
    target_sources(test_api PRIVATE ${PROJECT_SOURCE_DIR}/cmake/lsan_libfabric.c)
endif()
target_sources(test_dissector PRIVATE security/member.c security/tap.c)
if(TARGET test_launchers)
    target_sources(test_launchers PRIVATE cli/shell.c)
    set_tests_properties(launchers PROPERTIES LABELS launchers)
endif()
target_sources(test_services PRIVATE api/fixture.c)
target_sources(test_networks PRIVATE cli/shell.c faults/actor.c faults/audit.c faults/broadcast.c
    faults/fixture.c)
if(TARGET test_vm)
    target_sources(test_vm PRIVATE transports/fabric/queue_pair.c
        transports/traffic.c faults/actor.c faults/audit.c faults/broadcast.c faults/fixture.c
        networks/traffic.c)
endif()

include(docs/snippets.cmake)

add_executable(runner_teardown runner/teardown.c)
target_link_libraries(runner_teardown PRIVATE test_support rmcast_internals)
add_test(NAME runner
         COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/runner/check.sh $<TARGET_FILE:runner_teardown>)
set_tests_properties(runner PROPERTIES TIMEOUT 300)

add_executable(exit_handler package/exit_handler.c)
target_link_libraries(exit_handler PRIVATE rmcast)
add_test(NAME exit_handler
         COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/lab/isolate.sh $<TARGET_FILE:exit_handler>)
set_tests_properties(exit_handler PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)

# The simulator accounts for the library's allocations, and makes some of them fail.
target_link_options(test_sim PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=free
    LINKER:--wrap=rmc_replica_yield)

target_link_options(test_services PRIVATE LINKER:--wrap=openat,--wrap=renameat2)

target_link_options(test_allocations PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc)

# A sanitized library is not one that anybody installs, and the models are the same in every build.
if(NOT RMC_SANITIZE)
    add_test(NAME spin COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/spin/check.sh)
    set_tests_properties(spin PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
    # The release build has no debug information, from which the ABI is read.
    add_library(rmcast_described SHARED)
    target_link_libraries(rmcast_described PRIVATE rmcast_internals)
    target_link_options(rmcast_described PRIVATE
        LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/rmcast.map
        LINKER:-soname,librmcast.so.${RMC_SOVERSION})
    set_target_properties(rmcast_described PROPERTIES NO_SONAME ON LINKER_LANGUAGE C)

    add_test(NAME python
             COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/lab/isolate.sh ${RMC_PYTHON_EXECUTABLE} -B
                     -m unittest discover -s ${CMAKE_CURRENT_SOURCE_DIR}/python)
    set_tests_properties(python PROPERTIES TIMEOUT 300 ENVIRONMENT
        "PYTHONPATH=${PROJECT_BINARY_DIR}/python;RMC_BUILD=${PROJECT_BINARY_DIR}")
    foreach(name install deb fetch pip layers symbols abi)
        add_test(NAME package_${name}
                 COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/lab/isolate.sh
                         bash ${CMAKE_CURRENT_SOURCE_DIR}/package/${name}.sh
                         ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
        set_tests_properties(package_${name} PROPERTIES
            TIMEOUT 300 SKIP_RETURN_CODE 77 ENVIRONMENT CC=${CMAKE_C_COMPILER})
    endforeach()
endif()
