#include "cipher.h"
#include "redundancy.h"

#ifdef DMR
#define RUNS 2
#else
#define RUNS 1
#endif

#define CACHE_BYTES 4096
#define CLOBBERED "t0", "t1", "t2", "t3", "t4", "t5", "t6", "a0", "a1", "a2", "a3", "a4", "a5", "a6", "a7"
#define TEMPORARIES "t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7"

/* The code comes first, and is longer than the cache. */
extern const char _ram_base[];

static NOINIT struct cipher ciphers[RUNS];

void target_init(void) {}

/* The inputs of both operations are a key and a block, and `decrypt` is number 1. */
void before_trigger(const void *input)
{
    const struct encrypt_in *in = input;
    for (int run = 0; run < RUNS; run++)
        prepare(ciphers + run, in->key, in->plaintext, command.operation == 1);
#ifdef DMR
    /* This was the input's last use, and the bare key must stay out of the trace. */
    if (input_damage(WORDS_OF(*in)))
        raise_alarm();
#endif
#ifdef MASK
    /* A write to a peripheral reads the cache line that its address selects, which may hold the key. */
    preload(_ram_base, CACHE_BYTES);
#endif
    preload(ciphers, sizeof ciphers);
    /* The processor also reads registers that no instruction names, and some still hold round keys. */
    __asm__ volatile(".irp name, " TEMPORARIES "\n li \\name, 0\n .endr" : : : CLOBBERED, "memory");
}

static status_t run(void *output)
{
#ifdef DMR
    block_t twin;
    presume_fault();
    transform(ciphers + 1, &twin);
    /* The runs share no data, whose place in the cache keeps their time constant. */
    empty_instruction_cache();
    transform(ciphers, output);
    uint32_t wrong = image_damage();
    seal_output(&twin, WORDS_OF(twin));
    /* It finds the output by its address, since a spoilt pointer would mislead it as it did the work. */
    const volatile block_t *released = (const volatile block_t *)&command.output;
    for (int column = 0; column < 4; column++)
        wrong |= twin.columns[column] ^ released->columns[column];
    return confirm(wrong, STATUS_OK);
#else
    transform(ciphers, output);
    return STATUS_OK;
#endif
}

status_t op_encrypt(const struct encrypt_in *in, struct encrypt_out *out) { return run(out); }

status_t op_decrypt(const struct decrypt_in *in, struct decrypt_out *out) { return run(out); }
