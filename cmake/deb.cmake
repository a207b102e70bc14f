# `cpack` makes a Debian package of each install component.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The rmcast maintainers <maintainers@rmcast.example>" CACHE STRING
    "The Maintainer field of the Debian packages")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/deb_documents.cmake)
set(CPACK_POST_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/deb_triggers.cmake)
set(CPACK_RMC_SOURCE_DIR ${PROJECT_SOURCE_DIR})
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SOURCE rmcast)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR})
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(library librmcast${RMC_SOVERSION})
set(fabric librmcast-fabric${RMC_SOVERSION})
set(needs_library "${library} (= ${PROJECT_VERSION})")
set(promise "Every subscriber gets every message once and in order, or is told what it\nmissed.")

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME ${library})
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "${promise} This is the shared library.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SUGGESTS "${fabric}, libpmix2")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME librmcast-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "${promise} These are the headers and the static library.")
# pkg-config refuses rmcast.pc without the files of its private requirements.
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "${needs_library}, libevent-dev, libjansson-dev, libssl-dev")
if(RMC_PC_IPSEC_MB)
    set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS libipsec-mb-dev) # to link statically
endif()

set(CPACK_DEBIAN_COMMAND_PACKAGE_NAME rmcast)
set(CPACK_DEBIAN_COMMAND_PACKAGE_SECTION net)
set(CPACK_DEBIAN_COMMAND_DESCRIPTION "${promise} These are the rmcast command and the manual.")
set(CPACK_DEBIAN_COMMAND_PACKAGE_DEPENDS ${needs_library})

set(CPACK_DEBIAN_FABRIC_PACKAGE_NAME ${fabric})
set(CPACK_DEBIAN_FABRIC_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_FABRIC_DESCRIPTION "${promise} This is the plug-in for libfabric.")
set(CPACK_DEBIAN_FABRIC_PACKAGE_DEPENDS ${needs_library})

set(CPACK_DEBIAN_PYTHON_PACKAGE_NAME python3-rmcast)
set(CPACK_DEBIAN_PYTHON_PACKAGE_SECTION python)
set(CPACK_DEBIAN_PYTHON_DESCRIPTION "${promise} This is the Python package.")
set(CPACK_DEBIAN_PYTHON_PACKAGE_DEPENDS
    "${needs_library}, python3 (>= 3.10), python3-cffi-backend, python3-cbor2")

include(CPack)
