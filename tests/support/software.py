"""A small program on the CPU-only SoC, for tests of the lab itself."""

from sidelab.targets.fields import Bytes, Field, Integer, Role
from sidelab.targets.soc import SocTarget, cpu_setting
from sidelab.targets.target import Operation, Recipe

SOURCE = """
#include "runtime.h"

void target_init(void) {}

/* Square and multiply, so that its time and its path depend on the exponent. */
status_t op_power(const struct power_in *in, struct power_out *out)
{
    uint32_t result = 1, base = in->base[0];
    if (!base)
        return STATUS_REJECTED;
    for (uint32_t exponent = in->exponent[0]; exponent; exponent >>= 1) {
        phase(PHASE_SQUARE);
        uint32_t square = base * base;
        if (exponent & 1) {
            phase(PHASE_MULTIPLY);
            result *= base;
        }
        base = square;
    }
    out->result[0] = result;
    return STATUS_OK;
}

status_t op_reverse(const struct reverse_in *in, struct reverse_out *out)
{
    for (size_t i = 0; i < sizeof out->data; i++)
        out->data[i] = in->data[sizeof out->data - 1 - i];
    return STATUS_OK;
}

status_t op_random(const struct random_in *in, struct random_out *out)
{
    for (int i = 0; i < 20; i++)
        out->words[i] = random_word();
    out->lfsr[0] = LFSR_WORD;
    out->lfsr[1] = LFSR_WORD;
    return STATUS_OK;
}

status_t op_misbehave(const struct misbehave_in *in, struct misbehave_out *out)
{
    out->data[0] = 7;
    switch (in->how[0]) {
    case 1: return *(volatile uint32_t *)0x40000000;
    case 2: __asm__ volatile(".word 0"); break;
    case 3: for (;;) {}
    case 4: raise_alarm();
    }
    return STATUS_OK;
}
"""


def power(values):
    return {"result": pow(values["base"], values["exponent"], 1 << 32)} if values["base"] else None


class SoftwareTarget(SocTarget):
    name = "software"
    summary = "A few functions in C."
    settings = (cpu_setting("standard"),)

    def base_recipe(self):
        return Recipe(self.values["cpu"], 64 * 1024)

    def generated_files(self):
        return {"software.c": SOURCE}

    def define_operations(self):
        word, data = Integer(32), (Field("data", Bytes(300)),)
        return (
            Operation(
                "power",
                (Field("exponent", word, Role.SECRET), Field("base", word)),
                (Field("result", word),),
                power,
                400_000 if self.values["cpu"] == "minimal" else 100_000,
                ("square", "multiply"),
            ),
            Operation("reverse", data, data, lambda values: {"data": values["data"][::-1]}, 20_000),
            Operation("random", (), (Field("words", Integer(640)), Field("lfsr", Integer(64))), None, 20_000),
            Operation("misbehave", (Field("how", word),), (Field("data", word),), None, 2_000),
        )
