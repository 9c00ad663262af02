/* Dual modular redundancy. OPERATION(name) defines op_name from the function `name`, which must leave its input
 * as it is. An output in shares must have the same mask in both runs, and is compared without being joined. */
#pragma once
#include "redundancy.h"

typedef uint32_t __attribute__((may_alias)) word_t;

/* Zero if the two are equal. It takes a multiple of eight words. */
uint32_t difference(const volatile void *first, const volatile void *second, unsigned words);

/* The same for any number of words. */
static inline uint32_t difference_of_all(const void *first, const void *second, unsigned words) {
    uint32_t differing = difference(first, second, words & ~7);
    for (unsigned i = words & ~7; i < words; i++)
        differing |= ((const volatile word_t *)first)[i] ^ ((const volatile word_t *)second)[i];
    return differing;
}

#ifdef DMR
/* The second run and the checks find the buffers by their addresses, since a spoilt pointer would mislead them
 * as it did the first. The statuses are compared last, so that neither waits unchecked. */
#define OPERATION(name)                                                                                 \
    status_t op_##name(const struct name##_in *in, struct name##_out *out) {                            \
        struct name##_out twin;                                                                         \
        presume_fault();                                                                                \
        volatile status_t first = name(in, &twin);                                                      \
        empty_caches();                                                                                 \
        volatile status_t second = name(&command.input.name, (struct name##_out *)&command.output);     \
        phase(PHASE_REDUNDANCY);                                                                        \
        uint32_t wrong = check_buffers(WORDS_OF(*in), WORDS_OF(twin));                                  \
        if (first == STATUS_OK)                                                                         \
            wrong |= difference_of_all(&twin, &command.output, WORDS_OF(twin));                         \
        status_t status = second;                                                                       \
        return confirm(wrong | (first ^ status), status);                                               \
    }
#else
#define OPERATION(name) \
    status_t op_##name(const struct name##_in *in, struct name##_out *out) { return name(in, out); }
#endif
