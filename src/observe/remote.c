// Reading another process: its memory, and the files that it runs.
#include <fcntl.h>
#include <stdio.h>

#include "base/file.h"
#include "observe/family.h"
#include "observe/outside.h"
#include "observe/pins.h"
#include "spool/stamp.h"
#include "symbols/table.h"

struct observed_memory {
	struct remote_memory remote;
	struct observer *observer;
	struct observed_thread *thread;
};

static const void *remote_view(struct memory *memory, uint64_t address, size_t size)
{
	struct remote_memory *remote = (struct remote_memory *)memory;
	uint64_t offset = address - remote->overlay_start;
	if (offset < remote->overlay_size && size <= remote->overlay_size - offset)
		return remote->overlay + offset;
	uint64_t page = address & -PAGE_BYTES, slot = address / PAGE_BYTES % REMOTE_CACHED_PAGES;
	if (!page || address > INT64_MAX)
		return NULL;
	if (address - page + size > PAGE_BYTES) {
		g_byte_array_set_size(remote->span, (guint)size);
		return pread(remote->fd, remote->span->data, size, (off_t)address) == (ssize_t)size
			       ? remote->span->data
			       : NULL;
	}
	if (remote->page_addresses[slot] != page) {
		if (pread(remote->fd, remote->pages[slot], PAGE_BYTES, (off_t)page) != PAGE_BYTES)
			return NULL;
		remote->page_addresses[slot] = page;
	}
	return remote->pages[slot] + (address - page);
}

void remote_memory_init(struct remote_memory *remote, int fd)
{
	remote->memory = (struct memory){ remote_view };
	remote->fd = fd;
	remote_memory_set_overlay(remote, 0, NULL, 0);
	remote->span = g_byte_array_sized_new(PAGE_BYTES);
	memset(remote->page_addresses, 0, sizeof(remote->page_addresses));
}

void remote_memory_set_overlay(struct remote_memory *remote, uint64_t start, const uint8_t *bytes,
			       size_t size)
{
	remote->overlay = bytes;
	remote->overlay_start = start;
	remote->overlay_size = size;
}

void remote_memory_deinit(struct remote_memory *remote)
{
	g_byte_array_unref(remote->span);
}

// The process may see other mounts than Assay does, and its program may have been deleted.
int remote_file_open(const char *path, uint32_t tid)
{
	struct stat status;
	g_autofree char *exe = g_strdup_printf("/proc/%u/exe", tid), *program = g_file_read_link(exe, NULL);
	g_autofree char *rooted = g_strdup_printf("/proc/%u/root%s", tid, path);
	int fd = file_open_regular(g_strcmp0(program, path) == 0 ? exe : rooted, &status);
	return fd >= 0 ? fd : file_open_regular(path, &status);
}

static void module_found(struct unwind_module *module, const struct unwind_module_name *name,
			 struct memory *memory, void *owner)
{
	struct observed_memory *remote = (struct observed_memory *)memory;
	struct observer *observer = remote->observer;
	module->id = spool_pool_module_id(observer->spool->pool);
	spool_capture_module(observer->capture, module, name);
	struct spool_module *record = &observer->capture->buffer.module;
	int fd = pins_add(observer->module_fds, record, remote->thread->tid);
	struct stat status; // the path may mean another file to Assay, or none
	if (stamp_is_in(record) && fstat(fd, &status) == 0 && status.st_ino == module->inode)
		stamp_put(record, &status);
	pins_add_copy(observer->module_fds, record, &observer->copy_budget_bytes);
	spool_file_add(observer->spool, &record->head);
	struct elf_file file;
	if (module->cfi.base || !elf_file_init(&file, fd))
		return;
	module->cfi = symbol_cfi_index(&file);
	module->cfi.base += module->cfi.base ? module->bias : 0;
	VEC_PUSH(remote->thread->process->cfi_tables, module->cfi.entries);
	elf_file_deinit(&file);
}

void remote_process_deinit(struct observed_process *process)
{
	VEC_EACH(table, process->cfi_tables)
		g_free((void *)*table);
	VEC_FREE(process->cfi_tables);
	g_free(process->space);
}

// A descriptor of /proc/PID/mem stays with the program that the process ran when it was opened.
struct memory *remote_open(struct observer *observer, struct observed_thread *thread)
{
	static struct observed_memory remote;
	struct observed_process *process = thread->process;
	if (!process->space) {
		process->space = g_new0(struct unwind_space, 1);
		process->space->module_found = module_found;
	}
	snprintf(process->space->maps_path, sizeof(process->space->maps_path), "/proc/%u/maps", thread->tid);
	observer->capture->tid = thread->tid;
	remote_memory_init(&remote.remote, openat(thread->task_fd, "mem", O_RDONLY | O_CLOEXEC));
	remote.observer = observer;
	remote.thread = thread;
	spool_capture_recheck(process->space, &remote.remote.memory, false);
	return &remote.remote.memory;
}

void remote_close(struct memory *memory)
{
	struct remote_memory *remote = (struct remote_memory *)memory;
	fd_close(&remote->fd);
	remote_memory_deinit(remote);
}
