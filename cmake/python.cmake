# The Python package, in python/ of the build folder. pip does not use this file: see python/setup.py.

set(RMC_PYTHON_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python to build the package for")
execute_process(
    COMMAND ${RMC_PYTHON_EXECUTABLE} -c
            "import cffi, sysconfig; print(sysconfig.get_path('include'), end='')"
    OUTPUT_VARIABLE python_include ERROR_QUIET)
if(NOT EXISTS "${python_include}/Python.h")
    message(STATUS "Without the Python package, which needs cffi and Python's headers")
    return()
endif()

set(source ${PROJECT_SOURCE_DIR}/python)
set(package ${PROJECT_BINARY_DIR}/python/rmcast)
file(GLOB headers CONFIGURE_DEPENDS include/rmcast/*.h)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${source}/rmcast ${source}/rmcast/*.py*
     ${source}/rmcast/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(module ${modules})
    file(CREATE_LINK ${source}/rmcast/${module} ${package}/${module} SYMBOLIC)
endforeach()

add_custom_command(
    OUTPUT python/_native.c
    COMMAND ${RMC_PYTHON_EXECUTABLE} -B ${source}/make_native.py python/_native.c
    DEPENDS ${source}/make_native.py ${headers})
add_library(rmcast_python MODULE ${PROJECT_BINARY_DIR}/python/_native.c python/fast_path.c)
target_include_directories(rmcast_python SYSTEM PRIVATE ${python_include})
set_source_files_properties(${PROJECT_BINARY_DIR}/python/_native.c PROPERTIES
    COMPILE_OPTIONS "-w;-O1") # cffi writes this code
target_link_libraries(rmcast_python PRIVATE rmcast)
set_target_properties(rmcast_python PROPERTIES
    PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

if(RMC_INSTALL)
    set(destination lib/python3/dist-packages/rmcast)
    file(RELATIVE_PATH to_library ${CMAKE_INSTALL_PREFIX}/${destination} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(rmcast_python PROPERTIES INSTALL_RPATH "$ORIGIN/${to_library}")
    list(TRANSFORM modules PREPEND ${source}/rmcast/)
    install(TARGETS rmcast_python DESTINATION ${destination} COMPONENT python)
    install(FILES ${modules} DESTINATION ${destination} COMPONENT python)
endif()
