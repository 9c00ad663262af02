/* Dual modular redundancy. OPERATION(name) defines op_name from the function `name`. */
#pragma once
#include "command.h"

typedef uint32_t __attribute__((may_alias)) word_t;

#define WORDS_OF(object) (sizeof(object) / sizeof(word_t))

/* Both take multiples of eight words. `difference` is zero if the two are equal. */
uint32_t checksum(const volatile void *data, unsigned words);
uint32_t difference(const volatile void *first, const volatile void *second, unsigned words);

/* The same for any number of words. */
static inline uint32_t checksum_of_all(const void *data, unsigned words) {
    uint32_t sum = checksum(data, words & ~7);
    for (unsigned i = words & ~7; i < words; i++) sum += ((const volatile word_t *)data)[i];
    return sum;
}

static inline uint32_t difference_of_all(const void *first, const void *second, unsigned words) {
    uint32_t differing = difference(first, second, words & ~7);
    for (unsigned i = words & ~7; i < words; i++)
        differing |= ((const volatile word_t *)first)[i] ^ ((const volatile word_t *)second)[i];
    return differing;
}

#ifdef DMR
/* Both runs read the same input, so its checksum is taken before the first and after the second. The later
 * checks find the buffers by their addresses, since a spoilt pointer would mislead them as it did the work. */
#define OPERATION(name)                                                             \
    status_t op_##name(const struct name##_in *in, struct name##_out *out) {        \
        struct name##_out twin;                                                     \
        presume_fault();                                                            \
        uint32_t wrong = checksum_of_all(in, WORDS_OF(*in));                        \
        status_t first = name(in, &twin), second = name(in, out);                   \
        phase(PHASE_REDUNDANCY);                                                    \
        wrong ^= checksum_of_all(&command.input, WORDS_OF(*in));                    \
        if (second == STATUS_OK)                                                    \
            wrong |= difference_of_all(&twin, &command.output, WORDS_OF(twin));     \
        return confirm(wrong | (first ^ second), second);                           \
    }
#else
#define OPERATION(name) \
    status_t op_##name(const struct name##_in *in, struct name##_out *out) { return name(in, out); }
#endif
