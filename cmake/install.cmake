# What `cmake --install` puts in place. The result can be moved.

include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(TARGETS rmcast rmcast_static EXPORT rmcast
        LIBRARY COMPONENT library NAMELINK_COMPONENT development)
install(TARGETS rmcast_cli COMPONENT command)
if(TARGET rmcast_fabric)
    install(TARGETS rmcast_fabric LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT fabric)
endif()
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC COMPONENT command)
install(DIRECTORY docs conf examples TYPE DOC COMPONENT command PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY include/rmcast TYPE INCLUDE)
install(FILES tools/rmcast.lua DESTINATION ${CMAKE_INSTALL_DATADIR}/rmcast COMPONENT command)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rmcast)
install(EXPORT rmcast NAMESPACE rmcast:: FILE rmcastConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(rmcastConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/rmcastConfigVersion.cmake DESTINATION ${package_dir})

set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${pc_dir} OUTPUT_VARIABLE pc_prefix)
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN RMC_REQUIRES ", " pc_requires)
configure_file(cmake/rmcast.pc.in rmcast.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rmcast.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

include(${CMAKE_CURRENT_LIST_DIR}/manual.cmake)
if(PROJECT_IS_TOP_LEVEL)
    include(${CMAKE_CURRENT_LIST_DIR}/deb.cmake)
endif()
