"""A pytest plugin that checks every memory access of every kernel that the tests run on the CPU.

Use it as `pytest -p tests.bounds_check --device cpu`. A test fails if a kernel reads or writes
outside an array, or writes to a read-only one.

numba's own bounds checks are on, but they see only arrays, and kernels take pointers. So each
pointer carries the number of its array in its top 16 bits, which `advance` and casts keep, and
each load, store and atomic in the compiled code first looks up that array's extent. This covers
`Local` and private memory and the product tile. Uninitialised memory is filled with NaN or huge
integers, so that using it shows as well.
"""

import ctypes
import hashlib
import threading
from pathlib import Path

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import extending, types

from sklearn_gpu_manifold.backend import Device, intrinsics, vocabulary
from sklearn_gpu_manifold.backend.cpu import compiler, crew
from sklearn_gpu_manifold.backend.cpu import device as cpu

ADDRESS_BITS = 48
MOST_ARRAYS = 512
FLOAT_POISON, INTEGER_POISON = 0xFF, 0x7F  # as every byte: NaN, and an index far out of range
BYTES, INT64 = ir.IntType(8).as_pointer(), ir.IntType(64)

# Row 0 counts the rows in use. Each other row is an array's start, size in bytes and writability.
arrays = np.zeros((MOST_ARRAYS, 3), np.int64)
# The first bad access: its function's name, the array's number, the offset and size, and a write?
fault = np.zeros(5, np.int64)
sink = np.zeros(64, np.int64)  # where a bad access goes instead
ARRAYS, FAULT, SINK = (array.ctypes.data for array in (arrays, fault, sink))
one_launch_at_a_time = threading.Lock()


@extending.intrinsic
def words_at(_, address):
    def generate(context, builder, _, values):
        return builder.inttoptr(values[0], INT64.as_pointer())

    return types.CPointer(types.int64)(types.int64), generate


@numba.cfunc("int64(int64, int64, int64, int64)")
def checked_address(pointer, size, is_write, function_name):
    """The plain address for an access, or the sink if the access is bad."""
    number, address = pointer >> ADDRESS_BITS, pointer & (2**ADDRESS_BITS - 1)
    if number == 0:  # numba's own memory
        return address
    table, first_fault, offset = words_at(ARRAYS), words_at(FAULT), 0
    if 0 < number < table[0]:
        offset = address - table[3 * number]
        if 0 <= offset <= table[3 * number + 1] - size and is_write <= table[3 * number + 2]:
            return address
    if first_fault[0] == 0:
        for field, value in enumerate((function_name, number, offset, size, is_write)):
            first_fault[field] = value
    return SINK


@numba.cfunc("int64(int64, int64)")
def numbered_pointer(address, size):
    """Enter a block of stack memory in the table, once however often it is declared."""
    table, number = words_at(ARRAYS), 1
    while number < table[0] and table[3 * number] != address:
        number += 1
    table[0] = max(table[0], number + 1)
    table[3 * number], table[3 * number + 1], table[3 * number + 2] = address, size, 1
    return address | number << ADDRESS_BITS


def numbered_stack_memory(builder, kind):
    block = intrinsics.on_stack(builder, kind)
    size = builder.ptrtoint(builder.gep(block.type(None), [INT64(1)]), INT64)
    poison = INTEGER_POISON if isinstance(kind.element, ir.IntType) else FLOAT_POISON
    numba.core.cgutils.memset(builder, builder.bitcast(block, BYTES), size, poison)
    address = builder.ptrtoint(block, INT64)
    pointer = intrinsics.call_llvm(builder, "numbered_pointer", INT64, address, size)
    return builder.inttoptr(pointer, block.type)


def is_numbas_own(pointer, function):
    """Whether a pointer is to a variable, a constant, or the function's result or exception."""
    while isinstance(pointer, ir.GEPInstr | ir.CastInstr):
        pointer = pointer.operands[0]
    is_output = any(pointer is argument for argument in function.args[:2])
    return is_output or isinstance(pointer, ir.AllocaInstr | ir.GlobalValue | ir.Constant)


def insert_checks(module):
    """Send the address of each load, store and atomic through `checked_address`."""
    context = compiler.cpu_target.target_context
    accesses = [
        (function, instruction)
        for function in module.functions
        for block in function.blocks
        for instruction in block.instructions
        if isinstance(instruction, ir.LoadInstr | ir.StoreInstr | ir.AtomicRMW)
    ]
    for function, access in accesses:
        pointer = access.operands[isinstance(access, ir.StoreInstr)]
        if is_numbas_own(pointer, function):
            continue
        builder = ir.IRBuilder(access.parent)
        builder.position_before(access)
        arguments = (
            builder.ptrtoint(pointer, INT64),
            INT64(context.get_abi_sizeof(pointer.type.pointee)),
            INT64(int(not isinstance(access, ir.LoadInstr))),
            builder.ptrtoint(context.insert_const_string(module, function.name[:90]), INT64),
        )
        address = intrinsics.call_llvm(builder, "checked_address", INT64, *arguments)
        access.replace_usage(pointer, builder.inttoptr(address, pointer.type))


class CheckedLibrary(compiler._Library):
    def add_ir_module(self, module):
        insert_checks(module)
        super().add_ir_module(module)


def describe_fault(kernel, values):
    function_name, number, offset, size, is_write = fault.tolist()
    if 0 < number < arrays[0, 0]:
        given = [value for value in values if isinstance(value, np.ndarray)]
        kind = given[number - 1].dtype if number <= len(given) else "stack"
        access = "" if arrays[number, 2] else "read-only "
        where = f"at byte {offset} of {access}{kind} array {number}, which has {arrays[number, 1]}"
    else:
        where = "far from any array"
    return (
        f"{kernel.__module__}.{kernel.__name__} {'writes' if is_write else 'reads'} {size} bytes "
        f"{where}, in {ctypes.string_at(function_name).decode()}"
    )


plain_empty, plain_toolchain = cpu.CpuDevice.empty, crew.toolchain


def checked_launch(self, program, signature, count, values):
    with one_launch_at_a_time:
        fault[:], number, numbered = 0, 1, list(values)
        for position, value in enumerate(values):
            if isinstance(value, np.ndarray):
                arrays[number] = value.ctypes.data, value.nbytes, value.flags.writeable
                numbered[position] = value.ctypes.data | number << ADDRESS_BITS
                number += 1
        arrays[0, 0] = number
        crew.crew().run([program.job(count, 1, numbered)], 1)
        if fault[0]:
            raise IndexError(describe_fault(signature.kernel, values))


def poisoned_empty(self, shape, dtype):
    array = plain_empty(self, shape, dtype)
    poison = FLOAT_POISON if array.dtype.kind in "fc" else INTEGER_POISON
    array.reshape(-1).view(np.uint8)[:] = poison
    return array


def pytest_configure():
    for function in (checked_address, numbered_pointer):
        llvm.add_symbol(function.__name__, function.address)
    compiler._Library = CheckedLibrary
    compiler._OPTIONS["boundscheck"] = True
    compiler._DIALECT.vocabulary[vocabulary.private_array] = intrinsics.allocator(
        numbered_stack_memory, None
    )
    digest = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    crew.toolchain = lambda *names: f"{plain_toolchain(*names)} checked {digest}"
    cpu.CpuDevice._launch, cpu.CpuDevice.empty = checked_launch, poisoned_empty
    cpu.CpuDevice._replay = Device._replay
