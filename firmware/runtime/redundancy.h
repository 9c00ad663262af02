/* What every `dmr` shares. Computing twice cannot show a fault in what both runs read, or in the output once
 * it is compared. So checksums cover the code and its constants, the input from the host on, and the output up
 * to the host. docs/soc.md gives the protocol. */
#pragma once
#include "command.h"

#define WORDS_OF(object) (sizeof(object) / sizeof(uint32_t))

/* For the runtime: once after reset, and before each operation. */
void expect_image(void);
void expect_input(void);

/* After the last use of each: nonzero if the RAM no longer holds what it should. */
uint32_t image_damage(void);
uint32_t input_damage(unsigned words);

/* Appends the checksum of `result` to the output, and returns it. Call it before the comparison that vouches
 * for `result`: a fault is then either early enough for that, or late enough for the host. */
uint32_t seal_output(const void *result, unsigned words);

/* All three, for an operation that has written its output. */
static inline uint32_t check_buffers(unsigned input_words, unsigned output_words)
{
    uint32_t wrong = input_damage(input_words) | image_damage();
    seal_output(&command.output, output_words);
    return wrong;
}
