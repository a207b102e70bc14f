# Fails if the sources or their object files break the layering of docs/architecture.md:
#
#   cmake -DROOT=. -DNM=nm "-DOBJECTS=x.dir/src/dss/a.c.o;..." -P cmake/check_layers.cmake
#
# A file uses another if it includes it, or needs a symbol that the other defines.
cmake_minimum_required(VERSION 3.22)

# Every folder of src/, top down. A folder uses the rows below its own, and the folders in its own
# row as long as they form no cycle.
set(rows
    "cli cli/bench cli/common cli/copy cli/doctor cli/run cli/watch"
    "services services/calls services/collective services/files services/request"
    "api api/channel api/node api/send api/snapshot"
    "runtime config bootstrap"
    "transports transports/fabric transports/shm transports/udp"
    "agreed rma stats"
    "channels"
    "core/latest"
    "core/stream"
    "core/membership"
    "core/link"
    "core/wire"
    "core/log"
    "core/base"
    "dss")
set(public_api_only "^(cli|services)/")
# Those folders may also include these headers. The check of symbols still applies.
set(shared_headers core/base/array.h core/base/sized.h core/base/window_queue.h)
# The code that the simulator runs has no socket, clock or thread.
set(without_io "^((agreed|rma|stats|channels|core|dss)/|runtime/engine\\.[ch]$)")
set(most_files_in_cycle 3)

string(JOIN "|" io_headers
    "(arpa|net|netinet|event2|rdma)/.*" "(event|ifaddrs|netdb|poll)\\.h"
    "sys/(socket|un|epoll|eventfd|poll|select|time|timerfd)\\.h"
    "(time|pthread|threads|sched|semaphore)\\.h")
string(JOIN "|" io_symbols
    "socket|socketpair|bind|listen|accept4?|connect|[gs]etsockopt|getaddrinfo|getifaddrs"
    "(send|recv)(m?msg|to|from)?|read|write|p?poll|p?select|eventfd|syscall"
    "time|clock|gettimeofday|timespec_get|(u|nano)?sleep|alarm|fork"
    "(epoll|event|fi|clock|timer|timerfd|pthread|thrd|mtx|cnd|sem|sched)_[a-z0-9_]+")

function(report)
    string(CONCAT text ${ARGN})
    message(NOTICE "${text}")
    set_property(GLOBAL PROPERTY failed TRUE)
endfunction()

# Adds an edge to the graph `folders` or `objects`. `reason` is shown if the edge is in a cycle.
function(add_edge graph from to reason)
    get_property(known GLOBAL PROPERTY "${graph}:${from}:${to}" SET)
    if(NOT known)
        set_property(GLOBAL PROPERTY "${graph}:${from}:${to}" "${reason}")
        set_property(GLOBAL APPEND PROPERTY "${graph}:from:${from}" ${to})
        set_property(GLOBAL APPEND PROPERTY "${graph}:to:${to}" ${from})
        set_property(GLOBAL APPEND PROPERTY "${graph}" ${from})
    endif()
endfunction()

# The nodes that can be reached `from` the node `start`, or that lead `to` it.
function(find_connected graph direction start result)
    set(found ${start})
    set(pending ${start})
    while(pending)
        list(POP_FRONT pending node)
        get_property(next GLOBAL PROPERTY "${graph}:${direction}:${node}")
        list(REMOVE_ITEM next ${found})
        list(APPEND found ${next})
        list(APPEND pending ${next})
    endwhile()
    set(${result} ${found} PARENT_SCOPE)
endfunction()

# Reports each strongly connected component of more than `most` nodes, with its edges.
function(check_cycles graph most rule)
    get_property(nodes GLOBAL PROPERTY ${graph})
    while(nodes)
        list(GET nodes 0 start)
        find_connected(${graph} from ${start} reached)
        find_connected(${graph} to ${start} component)
        set(one_way ${component})
        list(REMOVE_ITEM one_way ${reached})
        list(REMOVE_ITEM component "" ${one_way})
        list(REMOVE_ITEM nodes ${component})

        list(LENGTH component size)
        if(size GREATER most)
            list(SORT component)
            list(JOIN component ", " names)
            report("${names}: ${rule}")
            foreach(from ${component})
                foreach(to ${component})
                    get_property(reason GLOBAL PROPERTY "${graph}:${from}:${to}")
                    if(reason)
                        report("    ${reason}")
                    endif()
                endforeach()
            endforeach()
        endif()
    endwhile()
endfunction()

# The file `from` uses the file `to`, as `use` says in words.
function(check_use from to is_public use)
    cmake_path(GET from PARENT_PATH from_folder)
    cmake_path(GET to PARENT_PATH to_folder)
    set(from_row "${row_of_${from_folder}}")
    set(to_row "${row_of_${to_folder}}")

    if(from_row STREQUAL "" OR to_row STREQUAL "")
        return() # The folder itself has been reported.
    elseif(to_row LESS from_row)
        report("${use}: ${to_folder} is above ${from_folder}")
    elseif(to_row GREATER from_row AND NOT is_public AND from MATCHES "${public_api_only}")
        report("${use}: ${from_folder} uses the public API alone")
    elseif(from MATCHES "${without_io}" AND NOT to MATCHES "${without_io}")
        report("${use}: this file may use only code that has no socket, clock or thread")
    elseif(to_row EQUAL from_row AND NOT to_folder STREQUAL from_folder)
        add_edge(folders ${from_folder} ${to_folder} "${use}")
    endif()
endfunction()

function(check_include file delimiter header)
    set(use "src/${file} includes ${header}")
    if(header MATCHES "(^|/)\\.\\.?/" OR (delimiter STREQUAL "\"" AND NOT EXISTS ${src}/${header}))
        report("${use}: name the headers of src/ from there, and put all others in <>")
    elseif(EXISTS ${src}/${header})
        set(is_shared FALSE)
        if(header IN_LIST shared_headers)
            set(is_shared TRUE)
        endif()
        check_use(${file} ${header} ${is_shared} "${use}")
        if(header MATCHES "^(.*)/internal\\.h$")
            set(owner ${CMAKE_MATCH_1})
            if(NOT file MATCHES "^${owner}/")
                report("${use}: that header is private to ${owner}")
            endif()
        endif()
    elseif(file MATCHES "${without_io}" AND header MATCHES "^(${io_headers})$")
        report("${use}: this file may use no socket, clock or thread")
    endif()
endfunction()

function(check_sources)
    file(GLOB_RECURSE files RELATIVE ${src} ${src}/*.c ${src}/*.h)
    foreach(file ${files})
        cmake_path(GET file PARENT_PATH folder)
        if(NOT DEFINED row_of_${folder})
            report("src/${file}: its folder is not in the table of cmake/check_layers.cmake")
        endif()
        file(STRINGS ${src}/${file} lines REGEX "^[ \t]*#[ \t]*include")
        string(REGEX MATCHALL "include[ \t]*[<\"][^>\"]+" includes "${lines}")
        foreach(include ${includes})
            string(REGEX MATCH "([<\"])(.+)" include "${include}")
            check_include(${file} ${CMAKE_MATCH_1} ${CMAKE_MATCH_2})
        endforeach()
    endforeach()
endfunction()

function(check_symbol file symbol)
    set(owner ${owner_of_${symbol}})
    if(owner)
        set(use "src/${file} uses ${symbol} of src/${owner}")
        check_use(${file} ${owner} "${is_public_${symbol}}" "${use}")
        cmake_path(GET file PARENT_PATH folder)
        if(owner MATCHES "^${folder}/[^/]+$")
            add_edge(objects src/${file} src/${owner} "${use}")
        endif()
    # glibc has variants such as __poll_chk.
    elseif(file MATCHES "${without_io}" AND symbol MATCHES "^(__)?(${io_symbols})(_chk)?$")
        report("src/${file} uses ${symbol}: this file may use no socket, clock or thread")
    endif()
endfunction()

function(check_objects)
    file(GLOB headers ${ROOT}/include/rmcast/*.h)
    foreach(header ${headers})
        file(READ ${header} text)
        string(REGEX MATCHALL "\nRMC_API [^;(]+" declarations "${text}")
        foreach(declaration ${declarations})
            string(REGEX MATCH "[a-z0-9_]+$" symbol "${declaration}")
            set(is_public_${symbol} TRUE)
        endforeach()
    endforeach()

    # An object's path names its source. Ninja's paths have a "./" in them.
    string(REPLACE "/./" "/" objects "${OBJECTS}")
    foreach(object ${objects})
        if(NOT object MATCHES "\\.dir/src/.+\\.o$")
            report("${object}: cannot tell which source this object was made from")
        endif()
    endforeach()
    execute_process(COMMAND ${NM} -A -g -P ${objects} OUTPUT_VARIABLE table
                    COMMAND_ERROR_IS_FATAL ANY)
    set(entry "\\.dir/src/([^\n:]+)\\.o: ([^ \n]+)")
    string(REGEX MATCHALL "${entry} [^Uvw]" definitions "${table}")
    foreach(definition ${definitions})
        string(REGEX MATCH "${entry}" definition "${definition}")
        set(owner_of_${CMAKE_MATCH_2} ${CMAKE_MATCH_1})
    endforeach()
    string(REGEX MATCHALL "${entry} [Uvw]" references "${table}")
    foreach(reference ${references})
        string(REGEX MATCH "${entry}" reference "${reference}")
        check_symbol(${CMAKE_MATCH_1} ${CMAKE_MATCH_2})
    endforeach()
endfunction()

cmake_path(ABSOLUTE_PATH ROOT)
set(src ${ROOT}/src)
foreach(row ${rows})
    list(FIND rows ${row} depth)
    string(REPLACE " " ";" folders ${row})
    foreach(folder ${folders})
        set(row_of_${folder} ${depth})
    endforeach()
endforeach()

check_sources()
check_objects()
check_cycles(folders 1 "these folders form a cycle")
check_cycles(objects ${most_files_in_cycle}
             "more than ${most_files_in_cycle} files of one folder form a cycle")

get_property(failed GLOBAL PROPERTY failed)
if(failed)
    message(FATAL_ERROR "The sources break the layering of docs/architecture.md")
endif()
