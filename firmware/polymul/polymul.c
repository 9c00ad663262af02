/* Cuts both polynomials into blocks for the core, adds up their products, and reduces the sum.
 * Numbers are arrays of words, least first. No branch and no address depends on one. */
#include "keccak.h"
#include "lattice/dmr.h"
#include "polymul_core.h"

#define BLOCKS ((DEGREE + BLOCK - 1) / BLOCK)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))

static NOINIT uint32_t sums[2 * BLOCKS * BLOCK][SUM_WORDS];

void target_init(void) {}

INLINE uint32_t opaque(uint32_t value) {
    __asm__("" : "+r"(value));
    return value;
}

/* sum += a * b, cut to `words`. */
INLINE void multiply_add(uint32_t *sum, unsigned words, const uint32_t *a, unsigned a_words, const uint32_t *b,
                         unsigned b_words) {
    for (unsigned i = 0; i < LEAST(a_words, words); i++) {
        uint64_t carry = 0;
        for (unsigned j = 0; i + j < words; j++) {
            carry += sum[i + j] + (j < b_words ? (uint64_t)a[i] * b[j] : 0);
            sum[i + j] = carry;
            carry >>= 32;
        }
    }
}

/* Overwrites `sum`. */
INLINE void residue(uint32_t *result, uint32_t *sum) {
#ifdef Q_TOP_MASK
    for (unsigned i = 0; i < WORDS; i++) result[i] = i == WORDS - 1 ? sum[i] & Q_TOP_MASK : sum[i];
#else
    /* Barrett's quotient is short by at most one. */
    uint32_t scaled[2 * SUM_WORDS] = {0}, lowered[SUM_WORDS], one = 1;
    multiply_add(scaled, 2 * SUM_WORDS, sum, SUM_WORDS, Q_RECIPROCAL, SUM_WORDS);
    multiply_add(sum, SUM_WORDS, scaled + SUM_WORDS, SUM_WORDS, MINUS_Q, SUM_WORDS);
    memcpy(lowered, sum, sizeof lowered);
    multiply_add(lowered, SUM_WORDS, &one, 1, MINUS_Q, SUM_WORDS);
    uint32_t negative = opaque((int32_t)lowered[SUM_WORDS - 1] >> 31);
    for (unsigned i = 0; i < WORDS; i++) result[i] = lowered[i] ^ (negative & (lowered[i] ^ sum[i]));
#endif
}

static void run(uint32_t phase_number, uint32_t command) {
    phase(phase_number);
    POLYMUL_BASE[POLYMUL_COMMAND] = command;
    accelerator_wait(POLYMUL_BASE);
}

static void convert(const uint32_t *polynomial, unsigned block, unsigned window, uint32_t command) {
    phase(PHASE_LOAD);
    for (unsigned i = 0, power = block * BLOCK; i < BLOCK; i++, power++)
        for (unsigned word = 0; word < WORDS; word++)
            POLYMUL_BASE[window + word * BLOCK + i] = power < DEGREE ? polynomial[power * WORDS + word] : 0;
    run(PHASE_CONVERSION, command);
}

static void recombine(uint32_t (*sum)[SUM_WORDS]) {
    phase(PHASE_RECOMBINATION);
    const volatile uint32_t *product = POLYMUL_BASE + POLYMUL_PRODUCT;
    for (unsigned i = 0; i < 2 * BLOCK; i++) {
        uint64_t carry = 0;
        for (unsigned word = 0; word < SUM_WORDS; word++) {
            carry += (uint64_t)sum[i][word] + (word < PRODUCT_WORDS ? product[word * 2 * BLOCK + i] : 0);
            sum[i][word] = carry;
            carry >>= 32;
        }
    }
}

/* X^DEGREE is the sum of FOLDED_FACTORS times X^FOLDED_POWERS. */
static void reduce(uint32_t *product) {
    phase(PHASE_REDUCTION);
    for (int power = DEGREE - 2; power >= 0; power--) {
        uint32_t top[WORDS];
        residue(top, sums[DEGREE + power]);
        for (int term = 0; term < FOLDED_TERMS; term++)
            multiply_add(sums[power + FOLDED_POWERS[term]], SUM_WORDS, top, WORDS, FOLDED_FACTORS + term * WORDS, WORDS);
    }
    for (unsigned power = 0; power < DEGREE; power++) residue(product + power * WORDS, sums[power]);
}

static status_t mul(const struct mul_in *in, struct mul_out *out) {
    phase(PHASE_LOAD);
    memset(sums, 0, sizeof sums);
    for (unsigned i = 0; i < BLOCKS; i++) {
        convert(in->a, i, POLYMUL_A, POLYMUL_CONVERT_A);
        for (unsigned j = 0; j < BLOCKS; j++) {
            convert(in->b, j, POLYMUL_B, POLYMUL_CONVERT_B);
            run(PHASE_SCHOOLBOOK, POLYMUL_MULTIPLY);
            run(PHASE_RECOVERY, POLYMUL_RECOVER);
            recombine(sums + (i + j) * BLOCK);
        }
    }
    reduce(out->product);
    return STATUS_OK;
}

/* Each coefficient takes eight bytes of SHAKE256 of the seed. */
static status_t sample(const struct sample_in *in, struct sample_out *out) {
    phase(PHASE_SEEDING);
    KECCAK_BASE[KECCAK_START] = SHAKE_256;
    for (unsigned i = 0; i < WORDS_OF(in->seed); i++) KECCAK_BASE[KECCAK_ABSORB] = ((const word_t *)in->seed)[i];
    KECCAK_BASE[KECCAK_FINISH] = 0;
    phase(PHASE_SAMPLING);
    for (uint32_t *next = out->e; next != out->e + DEGREE * WORDS; next += WORDS) {
        POLYMUL_BASE[POLYMUL_UNIFORM_LOW] = KECCAK_BASE[KECCAK_SQUEEZE];
        POLYMUL_BASE[POLYMUL_UNIFORM_HIGH] = KECCAK_BASE[KECCAK_SQUEEZE];
        accelerator_wait(POLYMUL_BASE);
        /* Raised to be positive, and lowered again modulo q. */
        uint32_t raised = POLYMUL_BASE[POLYMUL_SAMPLE] + LARGEST_SAMPLE, one = 1, sum[SUM_WORDS];
        for (unsigned i = 0; i < SUM_WORDS; i++) sum[i] = i < WORDS ? MINUS_LARGEST_SAMPLE[i] : 0;
        multiply_add(sum, SUM_WORDS, &one, 1, &raised, 1);
        residue(next, sum);
    }
    return STATUS_OK;
}

OPERATION(mul)
OPERATION(sample)
