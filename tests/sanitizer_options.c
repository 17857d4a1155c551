// Linked into the sanitized `assay`. Reports go to files, since no test sees the stderr or the exit status of
// every agent, rank and watchdog. The test rules/no_sanitizer_reports fails if there is one.
#ifndef SANITIZER_REPORT_PREFIX
#define SANITIZER_REPORT_PREFIX "stderr"
#endif

const char *__asan_default_options(void);
const char *__ubsan_default_options(void);

const char *__asan_default_options(void)
{
	// By default ASan changes RLIMIT_CORE, which the measured program inherits.
	return "disable_coredump=0:log_path=" SANITIZER_REPORT_PREFIX;
}

const char *__ubsan_default_options(void)
{
	return "print_stacktrace=1:log_path=" SANITIZER_REPORT_PREFIX;
}
