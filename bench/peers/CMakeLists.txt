# The programs that compare.py races: rmcast, the bare limits, and the libraries that are installed.

add_custom_target(bench_peers)

function(rmc_add_contender name)
    add_executable(peer_${name} EXCLUDE_FROM_ALL common.c ${ARGN})
    set_target_properties(peer_${name} PROPERTIES OUTPUT_NAME ${name})
    add_dependencies(bench_peers peer_${name})
endfunction()

foreach(name rmcast bare_ring bare_udp)
    rmc_add_contender(${name} race.c all_to_all.c ${name}.c)
endforeach()
target_link_libraries(peer_rmcast PRIVATE rmcast)
target_include_directories(peer_bare_ring PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(NOT RMC_PEERS)
    return()
endif()

pkg_check_modules(RMC_ZEROMQ IMPORTED_TARGET libzmq)
if(RMC_ZEROMQ_FOUND)
    rmc_add_contender(zeromq race.c all_to_all.c libraries/zeromq.c)
    target_link_libraries(peer_zeromq PRIVATE PkgConfig::RMC_ZEROMQ)
endif()

pkg_check_modules(RMC_MPI IMPORTED_TARGET ompi-c)
if(RMC_MPI_FOUND)
    rmc_add_contender(mpi.bin libraries/mpi.c)
    target_link_libraries(peer_mpi.bin PRIVATE PkgConfig::RMC_MPI)
    configure_file(libraries/mpi.sh mpi COPYONLY)
endif()

find_library(RMC_ZENOH zenohc HINTS $ENV{ZENOH}/lib)
find_path(RMC_ZENOH_INCLUDE zenoh.h HINTS $ENV{ZENOH}/include)
if(RMC_ZENOH AND RMC_ZENOH_INCLUDE)
    rmc_add_contender(zenoh race.c all_to_all.c libraries/zenoh.c)
    target_include_directories(peer_zenoh SYSTEM PRIVATE ${RMC_ZENOH_INCLUDE})
    target_link_libraries(peer_zenoh PRIVATE ${RMC_ZENOH})
endif()

# AERON names a source tree that was built in its folder "build".
find_library(RMC_AERON_DRIVER aeron_driver_static HINTS $ENV{AERON}/build/lib)
find_library(RMC_AERON_CLIENT aeron_static HINTS $ENV{AERON}/build/lib)
find_path(RMC_AERON_TREE aeron-client/src/main/c/aeronc.h HINTS $ENV{AERON})
if(RMC_AERON_DRIVER AND RMC_AERON_CLIENT AND RMC_AERON_TREE)
    rmc_add_contender(aeron race.c all_to_all.c libraries/aeron.c)
    target_include_directories(peer_aeron SYSTEM PRIVATE
        ${RMC_AERON_TREE}/aeron-client/src/main/c ${RMC_AERON_TREE}/aeron-driver/src/main/c)
    target_link_libraries(peer_aeron PRIVATE
        ${RMC_AERON_DRIVER} ${RMC_AERON_CLIENT} m uuid bsd -pthread)
    # The driver finds its own strategies with dlsym.
    set_target_properties(peer_aeron PROPERTIES ENABLE_EXPORTS ON)
endif()
