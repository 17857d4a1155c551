# No C library and no vector registers. Its address is TRANSLATOR_BASE in src/record/translator/layout.h.
file(GLOB TRANSLATOR_SOURCES CONFIGURE_DEPENDS src/record/translator/*.[cS])
add_executable(assay-translator ${TRANSLATOR_SOURCES} src/unwind/cfi.c src/unwind/expression.c)
set_target_properties(assay-translator PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/assay)
target_compile_options(assay-translator PRIVATE -fPIE -fvisibility=hidden -mgeneral-regs-only -fno-stack-protector
	-fcf-protection=none -fno-builtin-bcmp -U_FORTIFY_SOURCE)
set_source_files_properties(src/record/translator/string.c PROPERTIES COMPILE_OPTIONS -ffreestanding)
target_link_options(assay-translator PRIVATE -static -nostdlib -no-pie -Wl,-Ttext-segment=0x5500ff000000,--no-relax)
