/* SimpleSerial 2.1. A request is `command, subcommand, length, data, CRC`, a reply is the same without
 * the subcommand, and each is COBS-stuffed and ends with a zero. docs/soc.md lists the commands. */
#include "command.h"

#define MAX_DATA 249
#define CRC_POLYNOMIAL 0x4d
#define VERSION 3

enum { OK, UNKNOWN_COMMAND, BAD_CRC, TIMEOUT, BAD_LENGTH, UNEXPECTED_ZERO };

/* The leading COBS byte, three of header, the data and the CRC. */
static NOINIT uint8_t frame[MAX_DATA + 5];
static size_t received;

static uint8_t crc8(const uint8_t *data, size_t size)
{
    uint8_t crc = 0;
    while (size--) {
        crc ^= *data++;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc & 0x80 ? CRC_POLYNOMIAL : 0);
    }
    return crc;
}

/* Builds the reply over the request, which has been used by then. */
static void send(uint8_t kind, const void *data, size_t size)
{
    size_t end = size + 4;
    frame[1] = kind;
    frame[2] = size;
    memcpy(frame + 3, data, size);
    frame[end - 1] = crc8(frame + 1, size + 2);
    size_t last_zero = 0;
    for (size_t i = 1; i <= end; i++) {
        if (i == end || !frame[i]) {
            frame[last_zero] = i - last_zero;
            last_zero = i;
        }
    }
    frame[end] = 0;
    for (size_t i = 0; i <= end; i++) {
        while (UART_TXFULL) {}
        UART_RXTX = frame[i];
    }
}

void simpleserial_acknowledge(uint8_t code) { send('e', &code, 1); }

static size_t offset_of(const uint8_t *data) { return data[0] | data[1] << 8 | data[2] << 16; }

static uint8_t load(const uint8_t *data, size_t size)
{
    if (size < 3 || offset_of(data) + size - 3 > sizeof command.input)
        return BAD_LENGTH;
    memcpy((uint8_t *)&command.input + offset_of(data), data + 3, size - 3);
    return OK;
}

static uint8_t run(uint8_t operation, const uint8_t *data, size_t size)
{
    if (operation >= OPERATION_COUNT)
        return UNKNOWN_COMMAND;
    if (size != sizeof command.entropy)
        return BAD_LENGTH;
    command.operation = operation;
    memcpy(command.entropy, data, size);
    CONTROL_REQUEST = 1;
    return OK;
}

static uint8_t get(const uint8_t *data, size_t size)
{
    if (size != 4 || data[3] > MAX_DATA || offset_of(data) + data[3] > released_bytes())
        return BAD_LENGTH;
    send('r', (uint8_t *)&command.output + offset_of(data), data[3]);
    return OK;
}

static uint8_t answer(const char *text, size_t size)
{
    send('r', text, size);
    return OK;
}

static uint8_t handle(size_t size)
{
    if (size < 5 || size > sizeof frame)
        return BAD_LENGTH;
    size_t next = 0;
    while (next < size) {
        size_t distance = frame[next];
        frame[next] = 0;
        next += distance;
    }
    if (next != size)
        return UNEXPECTED_ZERO;
    if (frame[3] != size - 5)
        return BAD_LENGTH;
    if (crc8(frame + 1, size - 2) != frame[size - 1])
        return BAD_CRC;

    switch (frame[1]) {
    case 'v': return answer((const char[]){VERSION}, 1);
    case 'w': return answer("vwilxg", 6);
    case 'i': return answer(BUILD_IDENTIFIER, sizeof BUILD_IDENTIFIER - 1);
    case 'l': return load(frame + 4, frame[3]);
    case 'x': return run(frame[2], frame + 4, frame[3]);
    case 'g': return get(frame + 4, frame[3]);
    default: return UNKNOWN_COMMAND;
    }
}

void simpleserial_receive(uint8_t byte)
{
    if (byte) {
        if (received < sizeof frame)
            frame[received] = byte;
        received++;
    } else if (received) {
        /* Lone zeros get no answer: hosts send them to flush the line. */
        size_t size = received;
        received = 0;
        uint8_t code = handle(size);
        /* The command loop acknowledges an operation when it has run. */
        if (!CONTROL_REQUEST)
            simpleserial_acknowledge(code);
    }
}
