/* The command buffer, which the UART fills on a board and the bench fills in simulation. */
#pragma once

#include "runtime.h"

struct command {
    uint32_t operation;
    volatile uint32_t status;
    uint32_t entropy[8];
    union operation_input input;
    union operation_output output;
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

/* Runs the buffered command with the trigger raised. */
status_t execute(void);

/* The bytes of output that may be read: none unless the last operation succeeded. */
size_t released_bytes(void);

void simpleserial_receive(uint8_t byte);
void simpleserial_acknowledge(uint8_t code);

/* Restarts the generator of random_word(). */
void random_restart(void);
