/* The operation `mul`, for any curve that the accelerator has a program for. */
#include "chain.h"
#include "driver.h"
#include "numbers.h"
#include "redundancy.h"

typedef struct {
    uint32_t coordinate[COORDINATES][FIELD_WORDS];
} __attribute__((may_alias)) point_t;

_Static_assert(sizeof(struct mul_out) == sizeof(point_t), "the output is a point");
_Static_assert(sizeof(struct mul_in) == 4 * SCALAR_WORDS + sizeof(point_t), "the input is k and a point");

static const uint8_t point_registers[COORDINATES] = POINT_REGISTERS;

static const point_t *point_of(const struct mul_in *in)
{
    return (const point_t *)((const uint32_t *)in + SCALAR_WORDS);
}

void target_init(void) { curve_load(); }

static bool is_valid(const uint32_t *k, const point_t *point)
{
    static const uint32_t scalar_limit[SCALAR_WORDS] = SCALAR_LIMIT, field_size[FIELD_WORDS] = FIELD_SIZE;
    uint32_t any = 0, unused[SCALAR_WORDS + FIELD_WORDS];
    for (size_t i = 0; i < SCALAR_WORDS; i++)
        any |= k[i];
    bool valid = (any != 0) & subtract(unused, k, scalar_limit, SCALAR_WORDS);
    for (size_t i = 0; i < COORDINATES; i++)
        valid &= subtract(unused, point->coordinate[i], field_size, FIELD_WORDS);
    return valid;
}

static void put_scalar(const uint32_t *k)
{
#if defined BLINDING_WORDS
    /* k + r·n, where r is a 1 followed by BLINDING_WORDS random words, so that its length hardly varies. */
    static const uint32_t order[SCALAR_WORDS] = ORDER;
    uint32_t blinded[SCALAR_WORDS + BLINDING_WORDS + 1];
    memcpy(blinded, k, 4 * SCALAR_WORDS);
    for (size_t i = 0; i <= BLINDING_WORDS; i++)
        add_multiple(blinded + i, order, i < BLINDING_WORDS ? random_word() : 1);
    curve_put_key(blinded, KEY_BITS);
#elif defined ADDITION_CHAIN
    uint32_t chain[KEY_WORDS];
    curve_put_key(chain, find_chain(k, chain));
#else
    curve_put_key(k, KEY_BITS);
#endif
}

/* The Z with which the point enters projective coordinates: 1, or a random odd number below the modulus. */
static void put_scale(void)
{
    static uint32_t scale[FIELD_WORDS] = {1};
#ifdef RANDOM_Z
    for (size_t i = 0; i < FIELD_WORDS; i++)
        scale[i] = random_word();
    scale[FIELD_WORDS - 1] &= 0x7fffffff >> (32 * FIELD_WORDS - FIELD_BITS);
    scale[0] |= 1;
#endif
    curve_put(REGISTER_SCALE, scale);
}

/* Returns false if the program checks points, and this one is not on the curve. */
static bool put_point(const point_t *point)
{
    for (size_t i = 0; i < COORDINATES; i++)
        curve_put(point_registers[i], point->coordinate[i]);
    return curve_run(ENTRY_PREPARE);
}

static status_t multiply(const struct mul_in *in, point_t *result)
{
    const uint32_t *k = in->k;
    const point_t *point = point_of(in);

    phase(PHASE_LOAD);
    if (!is_valid(k, point))
        return STATUS_REJECTED;
    curve_seed();
    put_scalar(k);
    put_scale();
    if (!put_point(point))
        return STATUS_REJECTED;

#ifdef ENTRY_PRECOMPUTE
    phase(PHASE_PRECOMPUTE);
    curve_run(ENTRY_PRECOMPUTE);
#endif

    phase(PHASE_SCALAR_LOOP);
    curve_run(ENTRY_LOOP);

    phase(PHASE_TO_AFFINE);
    if (!curve_run(ENTRY_FINISH))
        return STATUS_REJECTED;
    for (size_t i = 0; i < COORDINATES; i++)
        curve_get(point_registers[i], result->coordinate[i]);
    return STATUS_OK;
}

#if defined DMR || defined CHECK_POINT
/* Nonzero if a check fails. The checks find the buffers by their addresses, since a spoilt pointer would
 * mislead them as it did the work, and they look at the very buffer that is released. */
static uint32_t check(status_t status)
{
    const point_t *result = (const point_t *)&command.output;
    uint32_t wrong = 0;
#ifdef DMR
    /* The two runs share nothing in the accelerator: a fault in its code or constants would spoil both alike. */
    point_t second;
    phase(PHASE_RELOAD);
    empty_caches();
    curve_load();
    wrong = multiply(&command.input.mul, &second) ^ status;
    phase(PHASE_COMPARE);
    wrong |= check_buffers(WORDS_OF(struct mul_in), WORDS_OF(struct mul_out));
    for (size_t i = 0; i < COORDINATES && status == STATUS_OK; i++)
        for (size_t j = 0; j < FIELD_WORDS; j++)
            wrong |= result->coordinate[i][j] ^ second.coordinate[i][j];
#endif
#ifdef CHECK_POINT
    if (status == STATUS_OK) {
        phase(PHASE_CHECK_RESULT);
        wrong |= !put_point(result);
    } else {
        /* An input that passes at the second try was rejected by a fault, unless its product can be. */
        const point_t *point = point_of(&command.input.mul);
        wrong |= is_valid(command.input.mul.k, point) && put_point(point) && !MAY_VANISH;
    }
#endif
    return wrong;
}

status_t op_mul(const struct mul_in *in, struct mul_out *out)
{
    presume_fault();
    status_t status = multiply(in, (point_t *)out);
    return confirm(check(status), status);
}
#else
status_t op_mul(const struct mul_in *in, struct mul_out *out) { return multiply(in, (point_t *)out); }
#endif
