"""A small target with a correlation attack: four products with secret factors, on the CPU-only SoC."""

import hashlib

import numpy as np

from sidelab.targets.attacks import CorrelationAttack, Leak, Part
from sidelab.targets.fields import Bytes, Field, Polynomial, Role
from sidelab.targets.predictions import Lookup, Product, hamming_weight
from sidelab.targets.target import Operation, Protection
from support.software import SoftwareTarget

MODULUS, LENGTH = 4096, 4
SOURCE = """
#include "runtime.h"

void target_init(void) {}

static volatile uint32_t shares[2][4], results[8];

static void __attribute__((noinline)) multiply(volatile uint32_t *share, const uint16_t *text)
{
    for (int i = 0; i < 4; i++)
        results[0] = 0, results[1] = (share[i] * text[i] & 4095) * 0x10001, results[2] = 0;
}

status_t op_products(const struct products_in *in, struct products_out *out)
{
    phase(PHASE_SPLIT);
    for (int i = 0; i < 4; i++) {
        uint32_t mask = MASKED ? random_word() : 0;
        shares[0][i] = in->key[i] + mask & 4095;
        shares[1][i] = -mask & 4095;
    }
    /* Keeps the key's last traces, and the filling of the cache, out of the next phase. */
    multiply(results + 4, in->text);
    phase(PHASE_PRODUCT);
    multiply(shares[0], in->text);
    phase(PHASE_FINISH);
    out->done[0] = 1;
    return STATUS_OK;
}
"""


def digest(key):
    return hashlib.sha256(np.asarray(key, "<u2").tobytes()).digest()


class ProductAttack(CorrelationAttack):
    name, summary, operation, phase = "product", "the reduced products", "products", "product"
    parts, part_name, first_traces, max_traces = LENGTH, "coefficient", 10, 512

    def victim(self, rng, given):
        key = given.get("key", rng.integers(MODULUS // 2, size=LENGTH) * 2 + 1)
        return {"key": key, "digest": digest(key)}

    def recover(self, evidence, parts):
        texts, key = np.array(evidence.public("text")), []
        for index in range(parts):
            key.append(evidence.rank([Part(index, [self.leak(evidence, texts, index)])])[0].best)
        return {"key": np.array(key)} if parts == self.parts else None

    def leak(self, evidence, texts, index):
        cycles = range(evidence.phases["product"][0].stop * index // (2 * LENGTH), evidence.cycles)
        return Leak(Product(texts[:, index], MODULUS), cycles)

    def verify(self, secret, evidence):
        return digest(secret["key"]) == evidence.public("digest")[0]

    def true_guesses(self, victim):
        return victim["key"].tolist()


class SummedAttack(ProductAttack):
    """Finds each product by the public factor, which is loaded shortly before it."""

    name, first_traces, max_traces = "summed", 160, 5120

    def leak(self, evidence, texts, index):
        loaded = int(np.argmax(evidence.correlate(hamming_weight(texts[:, index]))))
        table = Product(np.arange(MODULUS), MODULUS)
        return Leak(Lookup(texts[:, index], table), range(loaded + 1, loaded + 13), summed=True)


class ProductsTarget(SoftwareTarget):
    name = "products"
    protections = (Protection("mask", "two shares", lambda recipe: recipe.adding(MASKED=1), randomized=True),)

    def base_recipe(self):
        return super().base_recipe().adding(MASKED=0)

    def generated_files(self):
        return {"products.c": SOURCE}

    def define_operations(self):
        vector = Polynomial(LENGTH, MODULUS)

        def complete(rng, given):
            key = given.get("key", vector.draw(rng))
            return {"key": key, "digest": digest(key)}

        return (
            Operation(
                "products",
                (Field("key", vector, Role.SECRET), Field("text", vector)),
                (Field("done", Bytes(1)),),
                None,
                50_000,
                ("split", "product", "finish"),
                complete,
                (Field("digest", Bytes(32)),),
            ),
        )

    def correlation_attacks(self):
        return ProductAttack(), SummedAttack()
