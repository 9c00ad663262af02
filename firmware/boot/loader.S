/* Receives the firmware over the UART, on boards whose RAM a bitstream cannot fill.
 *
 * The host sends GREETING and gets the gateware's four identifying bytes. It then sends the number of
 * words, in two bytes, and the words; it gets a checksum of four bytes, and the firmware starts.
 * Every number has its low byte first. The build defines the addresses and the constants. */

#define UART_EVENT_RX 2

    .section .text
    .global _start
_start:
    li s0, UART_RXTX
    li s1, GREETING
1:  jal receive
    bne a0, s1, 1b
    li a1, GATEWARE_IDENTIFIER
    jal send_word

    jal receive
    mv s1, a0
    jal receive
    slli a0, a0, 8
    or s1, s1, a0
    slli s1, s1, 2
    li s2, RAM_BASE
    add s1, s1, s2

    /* The sum of the running sums of the bytes, read back from the RAM: it changes when two swap. */
    mv s3, s2
    li a2, 0
    li a1, 0
2:  jal receive
    sb a0, (s3)
    lbu a0, (s3)
    add a2, a2, a0
    add a1, a1, a2
    addi s3, s3, 1
    bltu s3, s1, 2b
    jal send_word
    jr s2

receive:
    lw a0, UART_RXEMPTY - UART_RXTX(s0)
    bnez a0, receive
    lw a0, (s0)
    li t0, UART_EVENT_RX
    sw t0, UART_EV_PENDING - UART_RXTX(s0)
    ret

/* The transmitter's FIFO has room for all four bytes. */
send_word:
    li t0, 4
1:  sw a1, (s0)
    srli a1, a1, 8
    addi t0, t0, -1
    bnez t0, 1b
    ret
