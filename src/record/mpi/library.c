// Finding the program's MPI, and telling which it is.
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

#include "record/mpi/wrapper.h"

#define MAX_VERSION_BYTES 16384
#define COMPILER_PATIENCE_NS (120 * NS_PER_S)

struct mpi_library mpi_library = { .is_threaded = true };
static pthread_mutex_t tables_lock = PTHREAD_MUTEX_INITIALIZER;

void mpi_library_lock(void)
{
	if (mpi_library.is_threaded)
		pthread_mutex_lock(&tables_lock);
}

void mpi_library_unlock(void)
{
	if (mpi_library.is_threaded)
		pthread_mutex_unlock(&tables_lock);
}

bool mpi_library_is_own(const void *function)
{
	Dl_info own, other;
	return dladdr(&mpi_library, &own) && dladdr(function, &other) && own.dli_fbase == other.dli_fbase;
}

// A plug-in, or a Python module, may have brought MPI in where RTLD_NEXT does not look.
void *mpi_library_symbol(const char *name)
{
	void *found = dlsym(RTLD_NEXT, name);
	for (const struct link_map *object = _r_debug.r_map; object && !found; object = object->l_next) {
		void *handle = *object->l_name ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
		found = handle ? dlsym(handle, name) : NULL;
		found = found && !mpi_library_is_own(found) ? found : NULL;
		if (handle && !found)
			SAMPLER_NEXT(dlclose)(handle);
	}
	dlerror();
	return found;
}

// The program has its own copy of an object that it names, and that is the one in use.
static word object_find(const char *name)
{
	return (word)(dlsym(RTLD_DEFAULT, name) ?: mpi_library_symbol(name));
}

// The values are those of each family's mpi.h. Some also come in the standard's ABI, which is neither.
static bool abi_recognize(struct mpi_abi *abi)
{
	static char version[MAX_VERSION_BYTES];
	int major = -1, minor, length;
	int (*standard_version_get)(int *, int *) = mpi_library_symbol("PMPI_Abi_get_version");
	int (*version_get)(char *, int *) = mpi_library_symbol("PMPI_Get_library_version");
	if (standard_version_get)
		standard_version_get(&major, &minor);
	if (major > 0 || !version_get || version_get(version, &length) != 0)
		return false;
	*abi = (struct mpi_abi){ .dist_graph = 3, .congruent = 1, .thread_multiple = 3 };
	if (object_find("ompi_mpi_comm_world")) {
		abi->handle_bytes = sizeof(void *);
		abi->status_bytes = 24;
		abi->world = object_find("ompi_mpi_comm_world");
		mpi_library.null_communicator = object_find("ompi_mpi_comm_null");
		abi->byte = object_find("ompi_mpi_byte");
		abi->no_op = object_find("ompi_mpi_op_no_op");
		abi->in_place = 1;
		abi->proc_null = -2;
		abi->root = -4;
		abi->cart = 1;
		abi->graph = 2;
		return true;
	}
	abi->handle_bytes = sizeof(int);
	abi->status_bytes = 20;
	abi->world = 0x44000000;
	mpi_library.null_communicator = 0x04000000;
	abi->byte = 0x4c00010d;
	abi->no_op = 0x5800000e;
	abi->in_place = UINTPTR_MAX;
	abi->status_ignore = abi->statuses_ignore = 1;
	abi->proc_null = -1;
	abi->root = -3;
	abi->cart = 2;
	abi->graph = 1;
	return strstr(version, "MPICH") || strstr(version, "MVAPICH") || strstr(version, "Intel(R) MPI");
}

// The observer compiles the description, or finds it in its cache.
static bool abi_request(struct mpi_abi *abi)
{
	struct mpi_pool *shared = &sampler.pool->mpi;
	Dl_info library;
	if (!dladdr((void *)mpi_library.Comm_size, &library))
		return false;
	if (shared->abi_state == MPI_ABI_UNASKED) {
		snprintf(shared->abi_path, sizeof(shared->abi_path), "%s", library.dli_fname);
		shared->abi_state = MPI_ABI_WANTED;
	}
	for (uint64_t end_ns = clock_now_ns() + COMPILER_PATIENCE_NS; shared->abi_state != MPI_ABI_GIVEN;
	     usleep(2000))
		if (clock_now_ns() > end_ns || kill((pid_t)sampler.pool->observer_pid, 0) != 0)
			return false;
	void *handle = *shared->abi_path ? dlopen(shared->abi_path, RTLD_NOW) : NULL;
	void (*describe)(struct mpi_abi *) = handle ? dlsym(handle, MPI_ABI_DESCRIBER) : NULL;
	if (describe)
		describe(abi);
	return describe;
}

static void detect(void)
{
	bool answers_all = true;
#define AS_LOOK_UP(name) answers_all &= (mpi_library.name = mpi_library_symbol("PMPI_" #name)) != NULL;
	MPI_QUESTIONS(AS_LOOK_UP)
	struct mpi_abi *abi = &mpi_library.abi;
	bool is_known =
		answers_all && ((sampler.pool && sampler.pool->mpi.always_compiles && abi_request(abi)) ||
				abi_recognize(abi) || (sampler.pool && abi_request(abi)));
	mpi_library.handle_mask = abi->handle_bytes == sizeof(word) ? UINTPTR_MAX : UINT32_MAX;
	mpi_library.is_known = is_known && abi->status_bytes <= MPI_MAX_STATUS_BYTES;
	mpi_library.sizes_exchanges = object_find("ompi_mpi_comm_world");
	if (sampler.pool)
		sampler.pool->mpi.lacks_abi = !mpi_library.is_known;
	dlerror();
}

void mpi_library_detect(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, detect);
}

void mpi_library_started(void)
{
	if (!mpi_library.is_known)
		return;
	int level;
	MPI_ASK(Query_thread, &level);
	MPI_ASK(Comm_size, mpi_library.abi.world, &mpi_library.world_size);
	if (sampler.pool)
		sampler.pool->mpi.world_size = (uint32_t)mpi_library.world_size;
	mpi_library.is_threaded = level == mpi_library.abi.thread_multiple;
	mpi_library.has_world = true;
}
