/* What the runtime offers to a target's firmware, and what it asks of it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "soc.h"

/* These are also the codes of SimpleSerial's acknowledgement, whose own end at 15. */
typedef enum { STATUS_OK = 0, STATUS_REJECTED = 16, STATUS_ALARM = 17, STATUS_TRAP = 18 } status_t;

#include "operations.h"

/* For large buffers that are written before they are read: clearing them would only slow the boot. */
#define NOINIT __attribute__((section(".noinit"), aligned(4)))

/* Called once after reset. */
void target_init(void);

/* If BEFORE_TRIGGER is defined: prepares an operation, outside its trace. */
void before_trigger(const void *input);

/* Names what the operation does from here on. */
static inline void phase(uint32_t number)
{
    __asm__ volatile("" ::: "memory");
    CONTROL_PHASE = number;
    __asm__ volatile("" ::: "memory");
}

static inline void empty_data_cache(void)
{
#ifdef DATA_CACHE
    __asm__ volatile(".word 0x500f" ::: "memory"); /* VexRiscv's own instruction */
#endif
}

/* Reports a detected fault. The output is withheld even if the operation goes on. */
static inline status_t raise_alarm(void)
{
    CONTROL_ALARM = 1;
    return STATUS_ALARM;
}

static inline bool accelerator_busy(volatile uint32_t *base) { return base[ACCELERATOR_STATUS]; }

/* Returns once the accelerator is idle. A protection may spend the wait on work of its own. */
#ifdef CUSTOM_ACCELERATOR_WAIT
void accelerator_wait(volatile uint32_t *base);
#else
static inline void accelerator_wait(volatile uint32_t *base) { (void)base[ACCELERATOR_WAIT]; }
#endif

/* The next word of ChaCha8 under this execution's seed; always zero when the evaluator has switched
 * the generator off. The time that it takes depends only on the number of calls before it. */
uint32_t random_word(void);

void *memcpy(void *restrict to, const void *restrict from, size_t size);
void *memset(void *to, int value, size_t size);
