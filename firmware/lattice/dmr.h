/* Dual modular redundancy. OPERATION(name) defines op_name from the function `name`, which must leave its input
 * as it is. MASKED_OPERATION is for an output that ends in two Boolean shares of `size` words each. */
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

/* Zero if the two pairs of shares hide the same value, which is never formed. Overwrites `twin`. */
uint32_t difference_of_shares(volatile word_t *twin, const volatile word_t *shares, unsigned words);

#ifdef DMR
/* The second run and the checks find the buffers by their addresses, since a spoilt pointer would mislead them
 * as it did the first. The statuses are compared last, so that neither waits unchecked. */
#define MASKED_OPERATION(name, size)                                                                    \
    status_t op_##name(const struct name##_in *in, struct name##_out *out) {                            \
        struct name##_out twin;                                                                         \
        const unsigned plain = WORDS_OF(twin) - 2 * (size);                                             \
        presume_fault();                                                                                \
        volatile status_t first = name(in, &twin);                                                      \
        empty_caches();                                                                                 \
        volatile status_t second = name(&command.input.name, (struct name##_out *)&command.output);     \
        phase(PHASE_REDUNDANCY);                                                                        \
        uint32_t wrong = check_buffers(WORDS_OF(*in), WORDS_OF(twin));                                  \
        if (first == STATUS_OK)                                                                         \
            wrong |= difference_of_all(&twin, &command.output, plain);                                  \
        if (first == STATUS_OK && (size) != 0)                                                          \
            wrong |= difference_of_shares((word_t *)&twin + plain, command.output.words + plain, size); \
        status_t status = second;                                                                       \
        return confirm(wrong | (first ^ status), status);                                               \
    }
#else
#define MASKED_OPERATION(name, size) \
    status_t op_##name(const struct name##_in *in, struct name##_out *out) { return name(in, out); }
#endif

#define OPERATION(name) MASKED_OPERATION(name, 0)
