"""Where the secret enters a processor's memory."""

from sidelab.gateware.accelerator import FIRST_REGISTER
from sidelab.gateware.memory_map import core_base
from sidelab.lab.inspect.instruction_leakage import InstructionCounts
from sidelab.lab.inspect.secret_flow import Sources
from sidelab.targets.contrasts import secret_inputs
from sidelab.targets.fields import Role
from sidelab.targets.own.function_driver import FunctionDriver
from sidelab.targets.soc import CommandBuffer
from sidelab.targets.target import Operation, Target


def why_not_followed(target: Target, operation: Operation) -> str | None:
    design = target.design
    if not InstructionCounts.applies(design):
        return "the design has no firmware"
    if not secret_inputs(operation.inputs):
        return f"the operation {operation.name} has no secret input"
    if not InstructionCounts.sees_values(design):
        return "[processor] names no result"
    if not isinstance(design.driver, CommandBuffer | FunctionDriver):
        return "the place of the secret in memory is not known; describe the call in [firmware]"
    for core in target.recipe.cores:
        if any(f"{core}_dma_address" in text for text in design.circuit.files.values()):
            return f"the secret cannot be followed through the DMA of the accelerator {core}"
    return None


def find_sources(target: Target, operation: Operation) -> Sources:
    driver, secrets, prepared = target.design.driver, secret_inputs(operation.inputs), []
    declassified = target.declassified(operation)
    if isinstance(driver, FunctionDriver):
        signature, addresses = driver.buffers.signature, driver.buffers.addresses
        inputs = [
            (addresses(name), operand.value.field.name in secrets)
            for operand in signature.inputs
            for name in operand.buffers
        ]
        made = {argument.name for call in signature.calls[:-1] for argument in call.arguments}
        prepared = [
            (addresses(name), operand.value.field.role is Role.SECRET)
            for operand in signature.outputs
            for name in operand.buffers
            if name in made and name not in signature.written
        ]
    else:
        assert isinstance(driver, CommandBuffer)
        masks = {mask.name: mask.field for mask in operation.masks}
        places = driver.input_addresses((*operation.inputs, *masks.values()))
        inputs = [(span, name in secrets or name in masks) for name, span in places.items()]
        inputs += [(places[name][part], False) for name, part in declassified.parts.items()]
    devices = []
    for index, core in enumerate(target.recipe.cores):
        base, restart = core_base(index), declassified.restarts.get(core)
        restarts = -1 if restart is None else base + 4 * restart
        devices.append((base, base + 4 * FIRST_REGISTER, core_base(index + 1), restarts))
    return Sources(inputs, prepared, devices)
