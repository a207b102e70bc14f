# What the tests and benchmarks need in order to use libfabric.

if(TARGET bench_fabric)
    target_link_libraries(bench_fabric PRIVATE PkgConfig::RMC_LIBFABRIC)
endif()
if(NOT TARGET rmcast_fabric OR NOT RMC_TESTS)
    return()
endif()

# Test programs hold the library's code, so the plug-in has to be beside them.
file(CREATE_LINK ../librmcast-fabric.so.1 ${PROJECT_BINARY_DIR}/tests/librmcast-fabric.so.1
     SYMBOLIC)
get_directory_property(test_programs DIRECTORY tests BUILDSYSTEM_TARGETS)
foreach(program ${test_programs})
    add_dependencies(${program} rmcast_fabric)
endforeach()

file(GLOB shim_sources CONFIGURE_DEPENDS tests/transports/fabric/shim/*.c)
target_sources(test_support PRIVATE ${shim_sources})
target_compile_definitions(test_support PUBLIC RMC_HAVE_FABRIC)
target_include_directories(test_support PUBLIC ${RMC_LIBFABRIC_INCLUDE_DIRS})
target_link_options(test_support INTERFACE
    LINKER:--export-dynamic-symbol=fi_getinfo,--export-dynamic-symbol=fi_fabric)

foreach(program test_fabric test_vm)
    target_link_options(${program} PRIVATE
        LINKER:--export-dynamic-symbol=ibv_modify_qp,--export-dynamic-symbol=ibv_destroy_qp)
endforeach()

# The suites once more, under the shim's modes. One build is enough for some of them,
# and tests/transports/fabric/matrix.sh has the other providers.
function(rmc_add_shim_test name program filter words)
    add_test(NAME ${name} COMMAND bash ${PROJECT_SOURCE_DIR}/cmake/run_criterion.sh
             $<TARGET_FILE:test_${program}> --jobs 4 --filter ${filter})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300
        ENVIRONMENT RMC_TEST_FABRIC=${words} FAIL_REGULAR_EXPRESSION ": runtime error: ")
endfunction()

rmc_add_shim_test(fabric_shim fabric "@(connections|memory|peers|transfers)/*" strict,again,errors)
rmc_add_shim_test(fabric_efa fabric "@(memory|peers|reachability|transfers)/*" efa,again,errors)
if(NOT RMC_SANITIZE)
    rmc_add_shim_test(fabric_verbs fabric "@(memory|transfers)/*" verbs)
    rmc_add_shim_test(transports_shim transports "*/*_fabric" strict,again,errors)
    add_test(NAME package_fabric
             COMMAND sh ${PROJECT_SOURCE_DIR}/tests/lab/isolate.sh
                     bash ${PROJECT_SOURCE_DIR}/tests/transports/fabric/install.sh
                     ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    set_tests_properties(package_fabric PROPERTIES TIMEOUT 300 ENVIRONMENT CC=${CMAKE_C_COMPILER})
endif()
