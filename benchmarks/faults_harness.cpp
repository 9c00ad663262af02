// Faults in Verilator, as fast as we could make them. It follows MODEL of tests/support/fault_oracle.py.
//
// With short cuts, a fault starts from the checkpoint before it, and stops at the first later one at which
// the whole state is the fault-free one again. They are INTERVAL cycles apart. Signals are public for reading
// only, so that Verilator does not evaluate the logic again in every call; after a flip, the harness settles it.
#include <cstdint>

// As Verilator 5.052 names it.
bool Vtop___024root___eval_stl(Vtop___024root *, CData first_iteration);
static void settle() { Vtop___024root___eval_stl(m->rootp, 1); }

enum { MICRO_MASKED, MASKED, TRAP, HANG, CORRUPT, LATENT };

// The storage of a core's sequencer must rejoin too, but does not count in the last state.
struct Storage { Signal signal; std::string mask; bool counts; };
struct Progress { long cycle; uint64_t effects[8]; };
struct Checkpoint { std::string model; Progress progress; };

static std::vector<Storage> storage;
static std::vector<Checkpoint> checkpoints;
static Checkpoint last;
static Progress now;
static Signal output;
static long first_triggered;
static bool finished, trapped;

static void step() {
    m->CLOCK = 0;
    m->eval();
    finished = *done.data;
    trapped = high(traps);
    for (size_t c = 0; c < commits.size(); c++)
        if (is_valid(commits[c]))
            for (auto &wire : commits[c].data)
                for (long i = 0; i < wire.bytes; i += 4) {
                    unsigned char *at = wire.data + i;
                    uint32_t word = wire.bytes == 1 ? *at : wire.bytes == 2 ? *(uint16_t *)at : *(uint32_t *)at;
                    uint64_t mixed = (now.effects[c] ^ word) * 0x9e3779b97f4a7c15 + 1;
                    now.effects[c] = mixed ^ mixed >> 32;
                }
    m->CLOCK = 1;
    m->eval();
    now.cycle++;
}

static void save(Checkpoint &into) {
    into.model.assign((char *)model_address(), model_bytes());
    into.progress = now;
}

static const unsigned char *saved(const Checkpoint &in, Signal signal) {
    return (const unsigned char *)in.model.data() + (signal.data - (unsigned char *)model_address());
}

static bool same_state(const Checkpoint &as) {
    for (auto &[signal, mask, counts] : storage) {
        if (!counts && &as == &last) continue;
        const unsigned char *other = saved(as, signal);
        if (mask.empty() && memcmp(signal.data, other, signal.bytes)) return false;
        for (size_t i = 0; i < mask.size(); i++)
            if ((signal.data[i] ^ other[i]) & mask[i]) return false;
    }
    return true;
}

static int harmless(const Checkpoint &good, bool is_same, bool visible) {
    if (memcmp(now.effects, good.progress.effects, sizeof now.effects) || (visible && is_same)) return MASKED;
    return is_same ? MICRO_MASKED : LATENT;
}

extern "C" {
void add_storage(Signal signal, const char *mask, int counts) {
    storage.push_back({signal, mask ? std::string(mask, signal.bytes) : "", counts != 0});
}

void boot(Signal output_buffer, int idle_cycles) {
    output = output_buffer;
    if (idle_cycles < 0) do step(); while (!finished);
    for (int i = 0; i < idle_cycles; i++) step();
}

void run_good(int short_cuts) {
    settle();
    now = {};
    first_triggered = -1;
    do {
        size_t index = now.cycle / INTERVAL;
        if (now.cycle % INTERVAL == 0 && (short_cuts || index == 0)) {
            if (checkpoints.size() <= index) checkpoints.emplace_back();
            save(checkpoints[index]);
        }
        if (first_triggered < 0 && *trigger.data) first_triggered = now.cycle;
        step();
    } while (!finished);
    save(last);
}

static int run_fault(int cycle, unsigned char *byte, int bit, int visible, int short_cuts) {
    long at = first_triggered + cycle, end = last.progress.cycle;
    const Checkpoint &start = checkpoints[short_cuts ? at / INTERVAL : 0];
    memcpy(model_address(), start.model.data(), start.model.size());
    now = start.progress;
    while (now.cycle < at) step();
    *byte ^= 1 << bit;
    settle();
    for (long check = at / INTERVAL + 1; now.cycle < 2 * end;) {
        step();
        if (trapped) return TRAP;
        if (finished) {
            if (memcmp(output.data, saved(last, output), output.bytes)) return CORRUPT;
            return harmless(last, same_state(last), visible);
        }
        if (short_cuts && now.cycle == check * INTERVAL && now.cycle < end) {
            if (same_state(checkpoints[check])) return harmless(checkpoints[check], true, visible);
            check += 1 + (check - at / INTERVAL) / 4;
        }
    }
    return HANG;
}

struct Flip { long cycle; unsigned char *byte; long bit, visible, outcome; };

void run_faults(Flip *flips, int count, int short_cuts) {
    for (Flip *f = flips; f < flips + count; f++) f->outcome = run_fault(f->cycle, f->byte, f->bit, f->visible, short_cuts);
}
}
