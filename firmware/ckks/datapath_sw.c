/* datapath.h in software, as the baseline: each polynomial is sampled once, for all primes. */
#include "lattice/poly.h"
#include "limbs.h"
#include "seeding.h"

static NOINIT uint32_t slots[SLOTS][N] __attribute__((aligned(32)));
static NOINIT int8_t samples[SAMPLED_POLYNOMIALS][N];
static unsigned prime;

void target_init(void) {}
void choose_prime(unsigned index) { prime = index; }

/* -q..q-1 to 0..q-1 */
INLINE uint32_t lifted(uint32_t value, uint32_t q) { return value + (opaque((int32_t)value >> 31) & q); }

/* The weight of the low COINS bits of `plus`, less that of `minus`. */
INLINE int binomial(uint32_t plus, uint32_t minus) {
    _Static_assert(COINS == 21, "seven groups of three bits are summed");
    const uint32_t ones = 01111111;
    uint32_t up = (plus & ones) + (plus >> 1 & ones) + (plus >> 2 & ones);
    uint32_t down = (minus & ones) + (minus >> 1 & ones) + (minus >> 2 & ones);
    uint32_t groups = up + (3 * ones - down);
    uint32_t pairs = (groups & 07070707) + (groups >> 3 & 070707);
    pairs += pairs >> 12;
    return (int)((pairs + (pairs >> 6)) & 077) - COINS;
}

static void sample(sampled_t which, const uint8_t *seed) {
    int8_t *next = samples[which], *end = next + N;
    seed_sampler(which, seed);
    if (which == EPHEMERAL) {
        while (next != end) *next++ = high_product(hash_squeeze_word(), 3) - 1;
        return;
    }
    while (next != end) {
        uint32_t first = hash_squeeze_word(), second = hash_squeeze_word(), third = hash_squeeze_word();
        *next++ = binomial(first, first >> 24 | second << 8);
        *next++ = binomial(second >> 16 | third << 16, third >> 8);
    }
}

void load(unsigned slot, const uint32_t *coefficients) { poly_copy(slots[slot], coefficients); }
void store(uint32_t *coefficients, unsigned slot) { poly_copy(coefficients, slots[slot]); }

static void accumulate(uint32_t *sum, const uint32_t *term) {
    uint32_t q = PRIMES[prime];
#pragma unroll 4
    for (unsigned i = 0; i < N; i++) sum[i] = lifted(sum[i] + term[i] - q, q);
}

void load_sampled(unsigned slot, sampled_t which, const uint8_t *seed, const uint32_t *coefficients) {
    uint32_t q = PRIMES[prime];
    if (prime == 0) sample(which, seed);
#pragma unroll 4
    for (unsigned i = 0; i < N; i++) slots[slot][i] = lifted(samples[which][i], q);
    if (coefficients) accumulate(slots[slot], coefficients);
}

void forward(unsigned slot) { LIMBS[prime]->forward(slots[slot]); }
void inverse(unsigned slot) { LIMBS[prime]->inverse(slots[slot]); }
void multiply(unsigned product, unsigned other) { LIMBS[prime]->multiply(slots[product], slots[other]); }
void add_to(unsigned sum, unsigned term) { accumulate(slots[sum], slots[term]); }
