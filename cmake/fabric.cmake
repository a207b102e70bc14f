# The libfabric plug-in, which is built where libfabric's headers are installed.

if(RMC_FABRIC)
    pkg_check_modules(RMC_LIBFABRIC QUIET IMPORTED_TARGET libfabric>=1.17)
endif()
if(NOT RMC_LIBFABRIC_FOUND OR NOT RMC_FABRIC)
    message(STATUS "Without the fabric transport, which needs libfabric 1.17 or later")
    return()
endif()

# The helpers that it shares with the library hold no state.
file(GLOB fabric_sources CONFIGURE_DEPENDS src/transports/fabric/*.c)
add_library(rmcast_fabric MODULE ${fabric_sources}
    src/core/base/map.c src/transports/os.c src/transports/udp/address.c)
target_include_directories(rmcast_fabric PRIVATE include src)
target_compile_definitions(rmcast_fabric PRIVATE RMC_VERSION="${PROJECT_VERSION}")
target_link_libraries(rmcast_fabric PRIVATE PkgConfig::RMC_LIBFABRIC)
set_target_properties(rmcast_fabric PROPERTIES
    OUTPUT_NAME rmcast-fabric SUFFIX .so.${RMC_SOVERSION}
    C_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
target_link_options(rmcast_fabric PRIVATE LINKER:-soname,$<TARGET_FILE_NAME:rmcast_fabric>)
if(RMC_LTO)
    set_target_properties(rmcast_fabric PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
endif()
if(NOT RMC_SANITIZE)
    target_link_options(rmcast_fabric PRIVATE LINKER:--no-undefined)
endif()
add_dependencies(rmcast rmcast_fabric)

# A program with the static library finds the plug-in through its run path.
target_link_options(rmcast_static INTERFACE "LINKER:-rpath,$<TARGET_FILE_DIR:rmcast::rmcast_static>")
set(RMC_PC_RPATH " -Wl,-rpath,\${libdir}")
