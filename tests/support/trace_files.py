"""Small trace files, written without sidelab's writers."""

import struct

import h5py
import numpy as np
import scipy.io
import trsfile
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import ByteArrayParameter


def physical(traces):
    return traces.read() * traces.scale + traces.offset


def write_lecroy(path, codes, *, order="<", gain=0.5, offset=1.0, source=0, interval=1e-9, valid=None):
    segments = len(codes)
    descriptor = bytearray(b"WAVEDESC".ljust(346, b"\0"))
    trigger_times = bytes(16 * segments * (segments > 1))
    blocks = 346, 0, 0, len(trigger_times), 0, 0, codes.nbytes
    struct.pack_into(f"{order}2h7i", descriptor, 32, codes.itemsize - 1, order == "<", *blocks)
    struct.pack_into(f"{order}i", descriptor, 116, codes.size)
    struct.pack_into(f"{order}2i", descriptor, 124, *(valid or (0, codes.size - 1)))
    struct.pack_into(f"{order}i", descriptor, 144, segments)
    struct.pack_into(f"{order}2f", descriptor, 156, gain, offset)
    struct.pack_into(f"{order}f", descriptor, 176, interval)
    struct.pack_into(f"{order}h", descriptor, 344, source)
    descriptor[196], descriptor[244] = b"VS"
    body = descriptor + trigger_times + codes.astype(codes.dtype.newbyteorder(order)).tobytes()
    path.write_bytes(b"#9%09d" % len(body) + body)


def write_trs(path, samples, headers=None, **parameters):
    with trsfile.open(str(path), "w", headers=headers or {}) as file:
        for index, trace in enumerate(samples):
            values = TraceParameterMap()
            for name, rows in parameters.items():
                values[name] = ByteArrayParameter(rows[index].tobytes())
            file.append(trsfile.Trace(trsfile.SampleCoding.SHORT, trace, values))


def write_hdf5(path, samples, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=samples, **options)


def write_project(folder, *segments):
    """Each segment is (count, arrays by name)."""
    (folder / "p_data/traces").mkdir(parents=True)
    lines = ["[Trace Management]"]
    for index, (count, arrays) in enumerate(segments):
        lines += [f"tracefile{index} = p_data\\traces\\config_{index}.cfg", f"enabled{index} = True"]
        settings = f"[Trace Config]\nnumTraces = {count}\nprefix = {index}_\nscopeSampleRate = 0\n"
        (folder / f"p_data/traces/config_{index}.cfg").write_text(settings)
        for name, array in arrays.items():
            np.save(folder / f"p_data/traces/{index}_{name}.npy", array)
    (folder / "p.cwp").write_text("\n".join([*lines, "[ChipWhisperer]", "    [[General Settings]]"]))
    return folder / "p.cwp"


#: By file name, writers of an int16 matrix that reads back as the same stored values.
WRITERS = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, samples: np.save(path, np.asfortranarray(samples)),
    "big_endian.npy": lambda path, samples: np.save(path, samples.astype(">i2")),
    "stored.npz": lambda path, samples: np.savez(path, traces=samples),
    "compressed.npz": np.savez_compressed,
    "contiguous.h5": write_hdf5,
    "chunked.h5": lambda path, samples: write_hdf5(path, samples, compression="gzip"),
    "v5.mat": lambda path, samples: scipy.io.savemat(path, {"traces": samples}),
    "v7.mat": lambda path, samples: scipy.io.savemat(path, {"a": {"b": samples}}, do_compression=True),
    "v4.mat": lambda path, samples: scipy.io.savemat(path, {"A": samples}, format="4"),
    "little.trc": write_lecroy,
    "big.trc": lambda path, samples: write_lecroy(path, samples, order=">"),
    "inspector.trs": write_trs,
    "rows.csv": lambda path, samples: np.savetxt(path, samples, fmt="%.1f", delimiter=","),
    "rows.txt": np.savetxt,
}
