file(GLOB HEAP_SOURCES CONFIGURE_DEPENDS src/record/heap/*.c)
add_library(assay-heap MODULE ${HEAP_SOURCES} ${IN_PROCESS_SOURCES} ${ARCH}/tripwire.c src/base/words.c
	src/spool/heap_sentence.c)
set_target_properties(assay-heap PROPERTIES C_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/assay)
target_compile_options(assay-heap PRIVATE -U_FORTIFY_SOURCE -fno-tree-vectorize -fno-stack-protector -fno-plt -fasynchronous-unwind-tables
	-include ${PROJECT_SOURCE_DIR}/${ARCH}/old_glibc.h)
# An entry point's body must not become a call of itself.
set(HEAP_ENTRY_SOURCES src/record/heap/interface.c src/record/heap/operators.c src/record/heap/strings.c
	src/record/heap/searches.c src/record/heap/streams.c)
set_source_files_properties(${HEAP_ENTRY_SOURCES} PROPERTIES COMPILE_OPTIONS -fno-builtin)
target_link_options(assay-heap PRIVATE -Wl,-z,now,-z,defs,--no-as-needed,-Bsymbolic-functions)
target_include_directories(assay-heap PRIVATE include)
target_link_libraries(assay-heap PRIVATE -l:libdl.so.2 -l:libpthread.so.0)
install(TARGETS assay-heap DESTINATION lib/assay)
install(FILES include/assay.h include/assay.f90 DESTINATION include)
