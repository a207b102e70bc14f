# Each NAME.c is a libFuzzer program fuzz_NAME. Without RMC_FUZZ it is only compiled, which keeps
# it building and gives clang-tidy its flags.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
    cmake_path(GET source STEM name)
    if(RMC_FUZZ)
        add_executable(fuzz_${name} ${source})
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    elseif(RMC_TESTS)
        add_library(fuzz_${name} OBJECT ${source})
    else()
        continue()
    endif()
    target_link_libraries(fuzz_${name} PRIVATE rmcast_internals)
    # libFuzzer has no C header that declares its entry points.
    target_compile_options(fuzz_${name} PRIVATE -Wno-missing-prototypes)
endforeach()

# The packet fuzzer's nodes run in the simulator.
if(TARGET fuzz_packet)
    target_include_directories(fuzz_packet PRIVATE ../tests)
endif()
if(RMC_FUZZ)
    file(GLOB simulator CONFIGURE_DEPENDS ../tests/sim/*.c)
    list(FILTER simulator EXCLUDE REGEX "/(fixture|plain|service_job|steady|test_[a-z_]*)\\.c$")
    target_sources(fuzz_packet PRIVATE ${simulator})
    target_compile_options(fuzz_packet PRIVATE -Wno-conversion)
    target_link_options(fuzz_packet PRIVATE
        LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=free
        LINKER:--wrap=rmc_replica_yield)
endif()
