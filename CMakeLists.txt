cmake_minimum_required(VERSION 4.4)
project(assay VERSION 0.1.0 LANGUAGES C ASM)

option(ASSAY_TESTS "Build the tests and the benchmarks" OFF)
option(ASSAY_WERROR "Treat warnings as errors" OFF)
option(ASSAY_SANITIZE "Build the code that runs outside the program with ASan and UBSan" OFF)
if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT EXISTS ${PROJECT_SOURCE_DIR}/src/arch/${CMAKE_SYSTEM_PROCESSOR})
	message(FATAL_ERROR "Assay runs on Linux for x86-64 only")
endif()
# Clang is for libFuzzer.
if(CMAKE_C_COMPILER_VERSION VERSION_LESS 16 OR (CMAKE_C_COMPILER_ID STREQUAL "Clang" AND CMAKE_C_COMPILER_VERSION VERSION_LESS 22))
	message(FATAL_ERROR "Assay needs GCC 16, and ${CMAKE_C_COMPILER} is ${CMAKE_C_COMPILER_VERSION}. "
		"Name another in CC, and delete ${PROJECT_BINARY_DIR}.")
endif()

set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(ARCH src/arch/${CMAKE_SYSTEM_PROCESSOR})
include_directories(src ${ARCH})
add_compile_definitions(_GNU_SOURCE ASSAY_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wmissing-prototypes
	$<$<C_COMPILER_ID:Clang>:-Wno-gnu-variable-sized-type-not-at-end> -Wno-unused-parameter -Wno-missing-field-initializers $<$<BOOL:${ASSAY_WERROR}>:-Werror>)

add_link_options(-Wl,--build-id)

find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBS REQUIRED IMPORTED_TARGET glib-2.0>=2.68 libdw libelf sqlite3 libzstd jansson zlib hwloc libedit)
foreach(library Zydis iberty deflate)
	find_library(${library}_LIBRARY ${library} REQUIRED)
endforeach()

# What a recorder needs inside the program: libc and nothing else.
file(GLOB UNWIND_SOURCES CONFIGURE_DEPENDS src/unwind/*.c)
file(GLOB INSIDE_SOURCES CONFIGURE_DEPENDS src/record/inside/*.c)
set(IN_PROCESS_SOURCES ${UNWIND_SOURCES} ${INSIDE_SOURCES} ${ARCH}/frame.c src/base/memory.c src/base/proc.c
	src/spool/capture.c src/spool/pool.c src/spool/record.c src/spool/ring.c)

file(GLOB SAMPLER_SOURCES CONFIGURE_DEPENDS src/record/sampler/*.c)
file(GLOB WRAPPER_SOURCES CONFIGURE_DEPENDS src/record/mpi/*.c)
list(FILTER WRAPPER_SOURCES EXCLUDE REGEX "/own_abi.c$")
add_library(assay-sampling OBJECT ${SAMPLER_SOURCES} ${IN_PROCESS_SOURCES})
add_library(assay-sampler MODULE)
add_library(assay-mpi MODULE ${WRAPPER_SOURCES})
# GDB would read the debug information of these thousands of functions again for each rank.
set_source_files_properties(src/record/mpi/entries.c PROPERTIES COMPILE_OPTIONS -g0)
add_library(assay-hook MODULE src/record/hook/hook.c src/record/translator/string.c)
set_target_properties(assay-sampling assay-sampler assay-mpi assay-hook PROPERTIES C_VISIBILITY_PRESET hidden
	POSITION_INDEPENDENT_CODE ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/assay)
target_compile_options(assay-sampling PUBLIC -U_FORTIFY_SOURCE -include ${PROJECT_SOURCE_DIR}/${ARCH}/old_glibc.h)
# Bound at load, since a signal handler must not enter the loader. The two libraries are empty from glibc 2.34.
target_link_options(assay-sampling PUBLIC -Wl,-z,now,-z,relro,-z,defs,--no-as-needed,-Bsymbolic-functions,--export-dynamic-symbol=syscall)
target_link_libraries(assay-sampling PUBLIC -l:libdl.so.2 -l:libpthread.so.0)
target_link_libraries(assay-sampler PRIVATE assay-sampling)
target_link_libraries(assay-mpi PRIVATE assay-sampling)
# The older kind of hash table gives the number of symbols.
target_link_options(assay-mpi PRIVATE -Wl,--hash-style=both)
target_compile_options(assay-hook PRIVATE -fno-stack-protector -U_FORTIFY_SOURCE)
target_link_options(assay-hook PRIVATE -nostdlib -Wl,-z,defs)
# The user's MPICC compiles these, for an MPI that the wrappers do not know. So they keep to what old compilers take.
set(ABI_SOURCES src/record/mpi/own_abi.c src/record/mpi/abi.h)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/assay)
foreach(source ${ABI_SOURCES})
	configure_file(${source} ${PROJECT_BINARY_DIR}/lib/assay/ COPYONLY)
endforeach()

include(src/record/heap/heap.cmake)

include(${ARCH}/platforms.cmake)

include(src/record/translator/translator.cmake)

file(GLOB CORE_SOURCES CONFIGURE_DEPENDS ${ARCH}/*.c src/base/*.c src/unwind/*.c src/spool/*.c src/symbols/*.c
	src/profile/*.c src/hardware/*.c src/formats/*.c src/observe/*.c src/simulate/*.c src/merge/*.c src/launch/*.c src/analysis/*.c src/render/*.c src/cli/*.c)
file(GLOB DEBUG_SOURCES CONFIGURE_DEPENDS src/diagnose/*.c src/inspect/*.c src/agent/*.c src/debug/*.c)
list(APPEND CORE_SOURCES ${DEBUG_SOURCES})
list(FILTER CORE_SOURCES EXCLUDE REGEX "/cli/main.c$")
add_library(assay-core STATIC ${CORE_SOURCES})
target_link_libraries(assay-core PUBLIC PkgConfig::LIBS ${Zydis_LIBRARY} ${iberty_LIBRARY} ${deflate_LIBRARY} ${CMAKE_DL_LIBS} m)
include(viewer/viewer.cmake)
if(ASSAY_SANITIZE)
	target_compile_options(assay-core PUBLIC -fsanitize=address,undefined -fno-sanitize-recover=all)
	target_link_options(assay-core PUBLIC -fsanitize=address,undefined)
endif()

add_executable(assay src/cli/main.c)
target_link_libraries(assay PRIVATE assay-core)
set_target_properties(assay PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(assay assay-heap assay-sampler assay-mpi assay-hook assay-stub32 assay-translator)
# A folder to put on PATH, so that scripts find Assay as `valgrind`.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib/assay/bin)
file(CREATE_LINK ../../../bin/assay ${PROJECT_BINARY_DIR}/lib/assay/bin/valgrind SYMBOLIC)

# The tarball's bin/assay, which scripts/package puts in place.
add_executable(assay-starter src/launch/starter/starter.c src/record/translator/string.c)
target_compile_options(assay-starter PRIVATE -fno-stack-protector -U_FORTIFY_SOURCE)
target_link_options(assay-starter PRIVATE -static -nostdlib -no-pie)

file(GLOB MANUAL_SOURCES CONFIGURE_DEPENDS src/cli/manual/*.c)
add_executable(assay-manual ${MANUAL_SOURCES})
target_link_libraries(assay-manual PRIVATE assay-core)
set(SHARE ${PROJECT_BINARY_DIR}/share)
set(MANUAL_FOLDERS ${SHARE}/man/man1 ${SHARE}/bash-completion/completions ${SHARE}/zsh/site-functions
	${SHARE}/fish/vendor_completions.d)
set(MANUAL_FILES ${SHARE}/man/man1/assay.1 ${SHARE}/bash-completion/completions/assay ${SHARE}/zsh/site-functions/_assay
	${SHARE}/fish/vendor_completions.d/assay.fish)
file(MAKE_DIRECTORY ${MANUAL_FOLDERS})
add_custom_command(OUTPUT ${MANUAL_FILES} COMMAND assay-manual ${MANUAL_FILES} DEPENDS assay-manual VERBATIM)
add_custom_target(manual ALL DEPENDS ${MANUAL_FILES})

install(TARGETS assay DESTINATION bin)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/assay/bin DESTINATION lib/assay)
install(TARGETS assay-sampler assay-mpi assay-hook assay-translator DESTINATION lib/assay)
install(FILES ${ABI_SOURCES} DESTINATION lib/assay)
install(DIRECTORY ${SHARE} DESTINATION .)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/assay)
install(DIRECTORY docs examples DESTINATION share/doc/assay PATTERN *.assay EXCLUDE)

if(ASSAY_TESTS)
	enable_testing()
	add_subdirectory(tests)
endif()
