/* datapath.h on the accelerator. */
#include "ckks_core.h"
#include "ntt_core.h"
#include "seeding.h"

#define EXTERNAL_INTERRUPT 11
/* VexRiscv's mask of its external interrupt lines. */
#define CSR_INTERRUPT_MASK "0xbc0"

_Noreturn void on_trap(void);

static unsigned prime;
static volatile bool stored;

/* The accelerator has written a result behind the data cache's back. */
static __attribute__((interrupt("machine"), aligned(4))) void on_interrupt(void) {
    uint32_t cause;
    __asm__ volatile("csrr %0, mcause" : "=r"(cause));
    if (cause != (1u << 31 | EXTERNAL_INTERRUPT)) __asm__ volatile("la sp, _stack_top\n j %0" ::"i"(on_trap));
    CKKS_BASE[CKKS_ACKNOWLEDGE] = 1;
#ifdef DATA_CACHE
    /* VexRiscv's instruction that empties it. */
    __asm__ volatile(".word 0x500f" ::: "memory");
#endif
    /* The read waits for the write above, so the line is low before the handler returns. */
    stored = !accelerator_busy(CKKS_BASE);
}

void target_init(void) {
    __asm__ volatile("csrw mtvec, %0" ::"r"(on_interrupt));
    __asm__ volatile("csrw " CSR_INTERRUPT_MASK ", %0" ::"r"(1u << CKKS_INTERRUPT));
    __asm__ volatile("csrs mie, %0" ::"r"(1u << EXTERNAL_INTERRUPT));
}

void choose_prime(unsigned index) { prime = index; }

static void move(unsigned slot, const uint32_t *coefficients, uint32_t mode) {
    __asm__ volatile("" ::: "memory");
    CKKS_BASE[CKKS_POINTER] = (uintptr_t)coefficients;
    CKKS_BASE[CKKS_MOVE] = mode | slot << MOVE_SLOT | (coefficients != NULL) << MOVE_MEMORY | prime << MOVE_PRIME;
    /* These processors have no working WFI. A stalled read is their way to sleep. */
    accelerator_wait(CKKS_BASE);
}

void load(unsigned slot, const uint32_t *coefficients) { move(slot, coefficients, 0); }

void load_sampled(unsigned slot, sampled_t which, const uint8_t *seed, const uint32_t *coefficients) {
    seed_sampler(which, seed);
    move(slot, coefficients, (which == EPHEMERAL ? TERNARY : BINOMIAL) << MOVE_DISTRIBUTION);
}

void store(uint32_t *coefficients, unsigned slot) {
    stored = false;
    move(slot, coefficients, 1 << MOVE_STORE);
    while (!stored) {}
    __asm__ volatile("" ::: "memory");
}

static void compute(unsigned opcode, unsigned destination, unsigned operand) {
#ifdef SHUFFLE
    CKKS_BASE[CKKS_ORDER] = random_word();
#endif
    CKKS_BASE[CKKS_COMMAND] = opcode << NTT_OPCODE_SHIFT | destination << NTT_DESTINATION_SHIFT |
                              operand << NTT_LEFT_SHIFT | destination << NTT_RIGHT_SHIFT |
                              destination << NTT_ADDEND_SHIFT | prime << NTT_MODULUS_SHIFT;
    accelerator_wait(CKKS_BASE);
}

void forward(unsigned slot) { compute(NTT_FORWARD, slot, 0); }
void inverse(unsigned slot) { compute(NTT_INVERSE, slot, 0); }
void multiply(unsigned product, unsigned factor) { compute(NTT_MULTIPLY, product, factor); }
void add_to(unsigned sum, unsigned term) { compute(NTT_ADD, sum, term); }
