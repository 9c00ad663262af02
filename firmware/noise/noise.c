/* The protection `noise` (Leveugle, Mkhinini and Maistri, 2018): while an accelerator works, the processor runs
 * short functions in random order, on random data. targets/noise.py writes the functions. */
#include "command.h"
#include "noise_functions.h"

/* It is all the memory that the functions touch. */
static uint32_t scratch[NOISE_SCRATCH_WORDS] = NOISE_SCRATCH;

/* Each returns false as soon as the accelerator is idle, and true if its rounds run out first. */
typedef bool loop_t(uint32_t first, uint32_t second, volatile uint32_t *status, uint32_t *scratch,
                    uint32_t rounds);
#define DECLARE(name) loop_t name;
FOR_EACH_NOISE_LOOP(DECLARE)

static const struct function {
    loop_t *loop;
    uint32_t rounds;
} functions[NOISE_SETS][NOISE_FUNCTIONS] = NOISE_TABLE;

/* For the evaluator, who counts the cost in random bits. */
volatile uint32_t lfsr_words_drawn;

void accelerator_wait(volatile uint32_t *base)
{
    /* With several sets, each execution takes one. The search tries its candidates so. */
    const struct function *set = functions[command.entropy[1] % NOISE_SETS];
    for (bool busy = accelerator_busy(base); busy;) {
        uint32_t word = LFSR_WORD;
        const struct function *chosen = &set[word % NOISE_FUNCTIONS];
        lfsr_words_drawn += 2;
        busy = chosen->loop(word, LFSR_WORD, base + ACCELERATOR_STATUS, scratch, chosen->rounds);
    }
}
