# Checks the layering of the library, the plug-in and the command, once they are compiled.

set(layered_targets rmcast_objects rmcast_cli)
if(TARGET rmcast_fabric)
    list(APPEND layered_targets rmcast_fabric)
endif()
list(TRANSFORM layered_targets REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE layered_objects)
file(GLOB_RECURSE layered_files CONFIGURE_DEPENDS src/*.c src/*.h)

add_custom_command(
    OUTPUT layers.checked
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DNM=${CMAKE_NM}
            "-DOBJECTS=${layered_objects}" -P ${CMAKE_CURRENT_LIST_DIR}/check_layers.cmake
    COMMAND ${CMAKE_COMMAND} -E touch layers.checked
    DEPENDS ${layered_targets} ${layered_objects} ${layered_files}
            ${CMAKE_CURRENT_LIST_DIR}/check_layers.cmake
    COMMENT "Checking the layers"
    VERBATIM)
add_custom_target(rmcast_layers ALL DEPENDS layers.checked)
