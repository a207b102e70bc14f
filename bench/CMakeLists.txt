file(GLOB common CONFIGURE_DEPENDS common/*.c)
rmc_add_programs(bench ${common})

# The packing benchmark compares with msgpack-c where that is installed.
pkg_search_module(RMC_MSGPACK QUIET IMPORTED_TARGET msgpack-c msgpack)
if(TARGET bench_dss AND RMC_MSGPACK_FOUND)
    target_compile_definitions(bench_dss PRIVATE RMC_BENCH_MSGPACK)
    target_link_libraries(bench_dss PRIVATE PkgConfig::RMC_MSGPACK)
endif()

# The soaks and the idle measurement run on the tests' hosts and actors, but without Criterion.
set(tests ${PROJECT_SOURCE_DIR}/tests)
add_library(bench_fixture OBJECT soak/lab_plain.c
    ${tests}/support/lab.c ${tests}/support/lab_relay.c ${tests}/faults/actor.c
    ${tests}/faults/audit.c ${tests}/faults/fixture.c ${tests}/faults/usage.c)
target_include_directories(bench_fixture PUBLIC . ${tests})
target_compile_definitions(bench_fixture PRIVATE RMC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(bench_fixture PUBLIC rmcast)
target_sources(bench_soak PRIVATE soak/faults.c soak/job.c)
target_link_libraries(bench_soak PRIVATE bench_fixture)
target_sources(bench_soak_sick PRIVATE soak/sick_faults.c soak/sick_job.c)
target_link_libraries(bench_soak_sick PRIVATE bench_fixture)
target_link_libraries(bench_idle PRIVATE bench_fixture)
target_sources(bench_crowd PRIVATE crowd/member.c)
target_link_libraries(bench_crowd PRIVATE bench_fixture)

# The scale measurement runs in the simulator, so on the library's objects and not the library.
set(world beats census fabric health heap local network process replicated rings world)
list(TRANSFORM world REPLACE ".+" "${tests}/sim/\\0.c")
set_target_properties(bench_scale PROPERTIES
    SOURCES "scale.c;common/options.c;${world}" LINK_LIBRARIES rmcast_internals)
target_include_directories(bench_scale PRIVATE ${tests})
target_compile_options(bench_scale PRIVATE -Wno-conversion)
target_link_options(bench_scale PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=free)

target_link_libraries(bench_agreed PRIVATE bench_fixture)
target_compile_definitions(bench_agreed PRIVATE RMC_TABLE="$<TARGET_FILE:example_replicated_table>")
add_dependencies(bench_agreed example_replicated_table)

add_subdirectory(peers)
