/* Memcheck's client requests, as marks for the constant-time test: undefined means secret.
 *
 * Each is one of the hints that RISC-V leaves to custom use, so on any processor it does nothing. */
#pragma once

#define SIDELAB_MARK(hint, address, length) __extension__({ \
    __asm__ volatile(hint " zero, %0, %1" :: "r"(address), "r"((unsigned long)(length)) : "memory"); \
    -1; \
})

#define VALGRIND_MAKE_MEM_DEFINED(address, length) SIDELAB_MARK("slt", address, length)
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE VALGRIND_MAKE_MEM_DEFINED
#define VALGRIND_MAKE_MEM_UNDEFINED(address, length) SIDELAB_MARK("sltu", address, length)

/* Only uses of a secret are tested, so these check nothing. */
#define VALGRIND_CHECK_MEM_IS_DEFINED(address, length) __extension__({ (void)(address); (void)(length); 0; })
#define VALGRIND_CHECK_VALUE_IS_DEFINED(value) VALGRIND_CHECK_MEM_IS_DEFINED(&(value), sizeof(value))

#define RUNNING_ON_VALGRIND 1
