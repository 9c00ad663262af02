/* As much of the C library as cryptographic code tends to need. Only users' firmware gets it. */
#pragma once

#include <stddef.h>

void *memcpy(void *restrict to, const void *restrict from, size_t size);
void *memset(void *to, int value, size_t size);
void *memmove(void *to, const void *from, size_t size);
/* It returns at the first difference, as a C library's does. */
int memcmp(const void *left, const void *right, size_t size);
size_t strlen(const char *text);
