#include "redundancy.h"

#define INPUT_WORDS(name) WORDS_OF(struct name##_in),
static const uint32_t input_words[] = {FOR_EACH_OPERATION(INPUT_WORDS)};

extern const uint32_t _ram_base[], _constants_end[];

/* Among the initialised data, which a reset leaves alone: it must not make damaged code the standard. */
static struct { uint32_t known, sum; } image __attribute__((section(".data.image")));
static uint32_t input_sum;

/* The words may be shares. The sum starts from a random one, and so hides them. Four registers take the words
 * in turn, so that one meets no other that is more than four places away. */
static __attribute__((noinline)) uint32_t add_words(uint32_t sum, const void *data, unsigned words)
{
    const volatile uint32_t *next = data, *end = next + words;
    for (const volatile uint32_t *last = next + (words & ~7); next != last; next += 8)
        __asm__ volatile(".irp half, 0, 16\n"
                         "lw t0, \\half(%1)\n lw t1, \\half + 4(%1)\n lw t2, \\half + 8(%1)\n lw t3, \\half + 12(%1)\n"
                         "add %0, %0, t0\n add %0, %0, t1\n add %0, %0, t2\n add %0, %0, t3\n"
                         ".endr"
                         : "+&r"(sum) : "r"(next) : "t0", "t1", "t2", "t3", "memory");
#pragma nounroll
    while (next != end)
        sum += *next++;
    return sum;
}

static uint32_t sum_of_image(void) { return add_words(0, _ram_base, _constants_end - _ram_base); }

/* The input follows the entropy. */
static uint32_t sum_of_input(unsigned words)
{
    return add_words(command.operation, command.entropy, WORDS_OF(command.entropy) + words);
}

void expect_image(void)
{
    if (!image.known)
        image.sum = sum_of_image();
    image.known = true;
}

void expect_input(void)
{
    unsigned words = input_words[command.operation];
    uint32_t *trailer = command.input.words + words;
    if (trailer[0] == CHECKSUMS) {
        /* The next request may come from a host that sends none. */
        trailer[0] = 0;
        input_sum = trailer[1];
    } else {
        input_sum = sum_of_input(words);
    }
}

uint32_t image_damage(void)
{
    empty_data_cache();
    return sum_of_image() ^ image.sum;
}

uint32_t input_damage(unsigned words)
{
    empty_data_cache();
    return sum_of_input(words) ^ input_sum;
}

uint32_t seal_output(const void *result, unsigned words)
{
    return command.output.words[words] = add_words(input_sum, result, words);
}
