pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
# The system's own comes first: it is the one that the packaged pytest is for.
find_program(PYTHON python3 HINTS /usr/bin REQUIRED)

file(GLOB UNIT_TESTS CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${UNIT_TESTS})
	get_filename_component(name ${source} NAME_WE)
	add_executable(${name} ${source})
	target_link_libraries(${name} PRIVATE assay-core PkgConfig::CMOCKA)
	target_compile_definitions(${name} PRIVATE SAMPLER_PATH="$<TARGET_FILE:assay-sampler>")
	add_dependencies(${name} assay-sampler)
	add_test(NAME unit/${name} COMMAND ${name})
endforeach()

# fuzz/fuzz.h describes these. The second program is for libFuzzer, and needs Clang and ASSAY_FUZZ.
file(GLOB FUZZ_SOURCES CONFIGURE_DEPENDS fuzz/*.c)
list(FILTER FUZZ_SOURCES EXCLUDE REGEX "/seeded.c$")
add_library(fuzz-targets OBJECT ${FUZZ_SOURCES})
target_link_libraries(fuzz-targets PUBLIC assay-core)
target_compile_definitions(fuzz-targets PUBLIC TESTS_PATH="${CMAKE_CURRENT_SOURCE_DIR}" SMALL_LIBRARY_PATH="$<TARGET_FILE:assay-hook>")
target_link_options(fuzz-targets PUBLIC -Wl,--wrap=debugger_start,--wrap=debugger_end,--wrap=message_send)
add_executable(fuzz fuzz/seeded.c)
add_executable(fuzz-guided EXCLUDE_FROM_ALL)
add_dependencies(fuzz assay-hook)
target_link_libraries(fuzz PRIVATE fuzz-targets)
target_link_libraries(fuzz-guided PRIVATE fuzz-targets -fsanitize=fuzzer)
option(ASSAY_FUZZ "Instrument Assay for libFuzzer" OFF)
if(ASSAY_FUZZ)
	target_compile_options(assay-core PRIVATE -fsanitize=fuzzer-no-link)
endif()
foreach(name agent callgrind core dap eh_frame elf folded hosts machine mi perf_stat profile sets spool sqlite suppressions)
	add_test(NAME fuzz/${name} COMMAND fuzz)
	set_tests_properties(fuzz/${name} PROPERTIES ENVIRONMENT FUZZ_TARGET=${name} TIMEOUT 120)
endforeach()

file(GLOB SYSTEM_TESTS CONFIGURE_DEPENDS system/test_*.py)
foreach(source ${SYSTEM_TESTS})
	get_filename_component(name ${source} NAME_WE)
	add_test(NAME system/${name} COMMAND ${PYTHON} -B -m pytest -q -rs -p no:cacheprovider ${source}
		$<$<BOOL:${ASSAY_SANITIZE}>:--brief> COMMAND_EXPAND_LISTS)
	set_tests_properties(system/${name} PROPERTIES ENVIRONMENT TESTED_ASSAY=$<TARGET_FILE:assay> FIXTURES_REQUIRED sanitizer_reports)
endforeach()
# What these sample is upset by other work on the same CPUs.
set_tests_properties(system/test_events system/test_examples system/test_mpi_answers system/test_stacks PROPERTIES RUN_SERIAL ON)
# The longest start first.
set_tests_properties(system/test_count system/test_memory system/test_mpi_launch system/test_translator PROPERTIES COST 100)

add_test(NAME rules/layers COMMAND ${PYTHON} ${PROJECT_SOURCE_DIR}/scripts/check_layers.py ${PROJECT_SOURCE_DIR}/src)
add_test(NAME rules/old_glibc COMMAND ${PYTHON} ${PROJECT_SOURCE_DIR}/scripts/check_preload.py $<TARGET_FILE:assay-sampler>
	$<TARGET_FILE:assay-mpi> $<TARGET_FILE:assay-heap>)

add_executable(record_stack ${PROJECT_SOURCE_DIR}/bench/record_stack.c)
target_link_libraries(record_stack PRIVATE assay-core)
add_executable(merge_replies ${PROJECT_SOURCE_DIR}/bench/merge_replies.c)
target_link_libraries(merge_replies PRIVATE assay-core)

if(ASSAY_SANITIZE AND NOT ASSAY_FUZZ)
	set(SANITIZER_REPORT_PREFIX ${PROJECT_BINARY_DIR}/sanitizer-report)
	# This compiles faster. The recorders, which are not sanitized, keep their usual options.
	target_compile_options(assay-core PRIVATE -O1 -g1)
	target_sources(assay PRIVATE sanitizer_options.c)
	target_compile_definitions(assay PRIVATE SANITIZER_REPORT_PREFIX="${SANITIZER_REPORT_PREFIX}")
	# With GCC's shared libraries, UBSan ignores log_path.
	target_link_options(assay PRIVATE -static-libasan -static-libubsan)
	add_test(NAME setup/remove_sanitizer_reports COMMAND sh -c "rm -f \"$0\".*" ${SANITIZER_REPORT_PREFIX})
	add_test(NAME rules/no_sanitizer_reports COMMAND sh -c "! grep -s '' \"$0\".* | grep ." ${SANITIZER_REPORT_PREFIX})
	set_tests_properties(setup/remove_sanitizer_reports PROPERTIES FIXTURES_SETUP sanitizer_reports)
	set_tests_properties(rules/no_sanitizer_reports PROPERTIES FIXTURES_CLEANUP sanitizer_reports)
endif()
