# Fails if a file under SRC breaks the layering:  cmake -DSRC=src -P cmake/check_layers.cmake
cmake_minimum_required(VERSION 3.22)

# Top to bottom. A folder includes itself, the public headers and the folders after it.
set(layers cli services api runtime bootstrap config transports agreed stats rma channels core dss)
set(public_api_only cli services)
set(without_io agreed stats rma channels core dss)

string(JOIN "|" io_headers
    "(arpa|net|netinet|event2)/.*" "(event|ifaddrs|netdb|poll)\\.h"
    "sys/(socket|un|epoll|eventfd|poll|select|time|timerfd)\\.h"
    "(time|pthread|threads|sched|semaphore)\\.h")
string(JOIN "|" io_calls
    "socket|socketpair|(send|recv)m?msg|sendto|recvfrom|p?poll|epoll_[a-z0-9_]+"
    "time|clock|clock_[a-z]*(time|sleep)|gettimeofday|timespec_get|timerfd_[a-z]+|(u|nano)?sleep"
    "(pthread|thrd|mtx|cnd)_[a-z_]+|sched_yield")

function(check_include file layer header)
    string(REGEX MATCH "^[^/]+" folder "${header}")
    list(FIND layers ${layer} own_depth)
    list(FIND layers ${folder} depth)
    if(header MATCHES "\\.\\./")
        message(SEND_ERROR "src/${file} includes ${header}: name headers from src/")
    elseif(layer IN_LIST without_io AND header MATCHES "^(${io_headers})$")
        message(SEND_ERROR "src/${file} includes ${header}: ${layer} has no socket, clock or thread")
    elseif(depth EQUAL -1 OR depth EQUAL own_depth)
        return()
    elseif(layer IN_LIST public_api_only)
        message(SEND_ERROR "src/${file} includes ${header}: ${layer} uses the public API alone")
    elseif(depth LESS own_depth)
        message(SEND_ERROR "src/${file} includes ${header}: ${folder} is above ${layer}")
    endif()
endfunction()

function(check_calls file layer)
    file(READ ${SRC}/${file} code)
    string(REGEX REPLACE "\"[^\"\n]*\"|//[^\n]*|/\\*[^*]*\\*+([^/*][^*]*\\*+)*/" "" code "${code}")
    if(code MATCHES "[^A-Za-z0-9_.>](${io_calls})\\(")
        message(SEND_ERROR
            "src/${file} calls ${CMAKE_MATCH_1}: ${layer} has no socket, clock or thread")
    endif()
endfunction()

cmake_path(ABSOLUTE_PATH SRC)
file(GLOB_RECURSE files RELATIVE ${SRC} ${SRC}/*.c ${SRC}/*.h)
foreach(file ${files})
    string(REGEX MATCH "^[^/]+" layer ${file})
    if(NOT layer IN_LIST layers)
        message(SEND_ERROR "src/${file} is in none of the layers: ${layers}")
        continue()
    endif()
    file(STRINGS ${SRC}/${file} lines REGEX "^ *# *include")
    foreach(line ${lines})
        if(line MATCHES "include *[<\"]([^>\"]+)")
            check_include(${file} ${layer} ${CMAKE_MATCH_1})
        endif()
    endforeach()
    if(layer IN_LIST without_io)
        check_calls(${file} ${layer})
    endif()
endforeach()
