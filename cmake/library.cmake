# The library: rmcast (shared), rmcast_static, and rmcast_internals for tests and fuzzers.

file(GLOB_RECURSE RMC_SOURCES CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
list(FILTER RMC_SOURCES EXCLUDE REGEX "^src/(cli|transports/fabric)/")

# Compiles the library's sources into the object library `name`.
function(rmc_add_objects name)
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${RMC_SOURCES})
    target_include_directories(${name} PUBLIC include src)
    target_compile_definitions(${name} PRIVATE RMC_VERSION="${PROJECT_VERSION}")
    target_compile_options(${name} PRIVATE -fno-semantic-interposition)
    target_link_libraries(${name} PUBLIC PkgConfig::RMC_DEPS -pthread m ${CMAKE_DL_LIBS})
    set_target_properties(${name} PROPERTIES
        POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF
        EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# clang-tidy checks a file once for each command that compiles it, so only this set is listed.
rmc_add_objects(rmcast_objects)
set_target_properties(rmcast_objects PROPERTIES EXPORT_COMPILE_COMMANDS ON)

# Tests run with assertions on. A sanitizer build has them on everywhere.
if(RMC_SANITIZE)
    add_library(rmcast_internals ALIAS rmcast_objects)
else()
    rmc_add_objects(rmcast_internals)
    target_compile_options(rmcast_internals PUBLIC -UNDEBUG -g)
endif()

# A message's path crosses several layers; link-time optimisation inlines across their files.
add_library(rmcast SHARED)
include(CheckIPOSupported)
if(NOT RMC_SANITIZE AND CMAKE_BUILD_TYPE MATCHES "^Rel")
    check_ipo_supported(RESULT RMC_LTO)
endif()
if(RMC_LTO)
    rmc_add_objects(rmcast_lto_objects)
    set_target_properties(rmcast rmcast_lto_objects PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
    target_link_libraries(rmcast PRIVATE $<BUILD_INTERFACE:rmcast_lto_objects>)
else()
    target_link_libraries(rmcast PRIVATE $<BUILD_INTERFACE:rmcast_objects>)
endif()
if(NOT RMC_SANITIZE)
    target_link_options(rmcast PRIVATE LINKER:--no-undefined)
endif()
# The thread of a name's look-up may outlive its node, so dlclose must leave the code in place.
target_link_options(rmcast PRIVATE LINKER:-z,nodelete)
target_link_options(rmcast PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/rmcast.map)
set_target_properties(rmcast PROPERTIES
    VERSION ${PROJECT_VERSION}
    SOVERSION ${RMC_SOVERSION}
    LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/rmcast.map)

# Visibility means nothing to an archive. Merging the objects into one lets the internal names
# become local, so that they cannot clash with a program's own.
add_custom_command(
    OUTPUT rmcast.o
    COMMAND ${CMAKE_LINKER} -r -o rmcast.o $<TARGET_OBJECTS:rmcast_objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden rmcast.o
    DEPENDS rmcast_objects $<TARGET_OBJECTS:rmcast_objects>
    COMMAND_EXPAND_LISTS VERBATIM)
add_library(rmcast_static STATIC ${PROJECT_BINARY_DIR}/rmcast.o)
target_link_libraries(rmcast_static INTERFACE ${RMC_DEPS_LDFLAGS} -pthread m ${CMAKE_DL_LIBS})
set_target_properties(rmcast_static PROPERTIES OUTPUT_NAME rmcast LINKER_LANGUAGE C)

foreach(library rmcast rmcast_static)
    target_include_directories(${library} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    add_library(rmcast::${library} ALIAS ${library})
endforeach()
