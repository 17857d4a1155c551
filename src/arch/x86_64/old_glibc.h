// Forced into every file of a preloaded library. It binds the functions that moved into libc in glibc
// 2.34 to their first versions, so that a library built on a new system loads on an old one.
#pragma once

#define ARCH_FIRST_VERSION(name) __asm__(".symver " #name "," #name "@GLIBC_2.2.5")

ARCH_FIRST_VERSION(dlsym);
ARCH_FIRST_VERSION(pthread_attr_getstacksize);
ARCH_FIRST_VERSION(pthread_key_create);
ARCH_FIRST_VERSION(pthread_setspecific);
ARCH_FIRST_VERSION(dladdr);
ARCH_FIRST_VERSION(dlerror);
ARCH_FIRST_VERSION(dlopen);
ARCH_FIRST_VERSION(pthread_once);
ARCH_FIRST_VERSION(pthread_mutex_trylock);
__asm__(".symver dladdr1,dladdr1@GLIBC_2.3.3");
