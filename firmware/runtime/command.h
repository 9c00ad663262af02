/* The command buffer, which the UART fills on a board and the bench fills in simulation. */
#pragma once

#include "runtime.h"

struct command {
    uint32_t operation;
    uint32_t status;
    uint32_t entropy[8];
    union operation_input input;
    union operation_output output;
};

extern struct command command;

/* Runs the buffered command with the trigger raised. */
status_t execute(void);

/* The bytes of output that may be read: none unless the last operation succeeded. */
size_t released_bytes(void);

void simpleserial_receive(uint8_t byte);
void simpleserial_acknowledge(uint8_t code);

/* Restarts the generator of random_word(). */
void random_restart(void);
