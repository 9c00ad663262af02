/* What a user's function needs beside the runtime. */
#include "../command.h"
#include "support.h"

extern void (*const _constructors_start[])(void), (*const _constructors_end[])(void);

void target_init(void)
{
    for (void (*const *constructor)(void) = _constructors_start; constructor != _constructors_end; constructor++)
        (*constructor)();
    sidelab_setup();
}

static uint8_t *placed(const uint8_t *byte)
{
    uint8_t *base = (uint8_t *)&command.input;
    uintptr_t offset = (uintptr_t)byte - (uintptr_t)base;
    if (offset < sizeof command.input + sizeof command.output)
        for (const struct sidelab_field *field = sidelab_fields; field->size; field++)
            if (offset - field->packed < field->size)
                return base + field->start + (offset - field->packed);
    return (uint8_t *)byte;
}

void *sidelab_serial_copy(void *restrict to, const void *restrict from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *placed((uint8_t *)to + i) = *placed((const uint8_t *)from + i);
    return to;
}
