#include "cipher.h"
#include "command.h"

#ifdef DMR
#define RUNS 2
#else
#define RUNS 1
#endif

static NOINIT struct cipher ciphers[RUNS];

void target_init(void) {}

/* The inputs of both operations are a key and a block, and `decrypt` is number 1. */
void before_trigger(const void *input)
{
    const struct encrypt_in *in = input;
    for (int run = 0; run < RUNS; run++)
        prepare(ciphers + run, in->key, in->plaintext, command.operation == 1);
}

static status_t run(void *output)
{
#ifdef DMR
    block_t twin;
    presume_fault();
    transform(ciphers + 1, &twin);
    transform(ciphers, output);
    /* It finds the output by its address, since a spoilt pointer would mislead it as it did the work. */
    const volatile block_t *released = (const volatile block_t *)&command.output;
    uint32_t wrong = 0;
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
