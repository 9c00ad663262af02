/* The command buffer, which the UART fills on a board and the bench fills in simulation. */
#pragma once

#include "runtime.h"

struct command {
    uint32_t operation;
    volatile uint32_t status;
    uint32_t entropy[8];
#ifdef CHECKSUMS /* They follow an operation's own input and output: see redundancy.h. */
#define INPUT_OF(name) struct name##_in name;
    union { FOR_EACH_OPERATION(INPUT_OF) uint32_t words[sizeof(union operation_input) / 4 + 2]; } input;
    union { uint32_t words[sizeof(union operation_output) / 4 + 1]; } output;
#else
    union operation_input input;
    union operation_output output;
#endif
};

extern struct command command;

/* For a redundant operation: from here until confirm(), any way out of it ends as an alarm, so a fault
 * gains nothing by jumping past the comparison. */
static inline void presume_fault(void) { command.status = STATUS_ALARM; }

/* `wrong` is zero if all comparisons agreed. It is stored as data, which no skipped branch can change. */
static inline status_t confirm(uint32_t wrong, status_t status)
{
    command.status = wrong;
    return wrong ? raise_alarm() : status;
}

static inline void empty_instruction_cache(void)
{
#ifdef __riscv_mul /* the processors with a multiplier are those with an instruction cache */
    __asm__ volatile(".word 0x100f" ::: "memory"); /* fence.i */
#endif
}

/* Also between redundant runs, or a fault in a cached word would reach both. */
static inline void empty_caches(void)
{
    empty_data_cache();
    empty_instruction_cache();
}

/* Runs the buffered command with the trigger raised. */
status_t execute(void);

/* The bytes of output that may be read: none unless the last operation succeeded. */
size_t released_bytes(void);

void simpleserial_receive(uint8_t byte);
void simpleserial_acknowledge(uint8_t code);

/* Restarts the generator of random_word(). */
void random_restart(void);
