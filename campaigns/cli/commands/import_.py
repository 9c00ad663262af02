from typing import Any

import click

from sidelab.campaigns.cli import options

_of_files = options.section("Trace files")
transpose = _of_files("--transpose", is_flag=True, help="The file's columns are the traces.")
reader = options.stacked(
    _of_files("--channel", metavar="NAME", help="An oscilloscope's channel, or an array in the file."),
    _of_files(
        "--data",
        metavar="[NAME=]FILE",
        multiple=True,
        help="Known values, one row a trace: plaintext, unless NAME or the file says otherwise.",
    ),
    _of_files("--groups", metavar="FILE", help="One 0 or 1 a trace, for tvla."),
    _of_files("--labels", metavar="FILE", help="One class a trace, for snr and template."),
)


@options.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@reader
@transpose
@options.folder
@options.shows_result
def command(**arguments: Any) -> Any:
    """Make a run folder from trace files, or from a folder of them.

    Reads ChipWhisperer projects (.cwp, .zip), .npy, .npz, HDF5 (ASCAD and ETS too), Riscure .trs,
    LeCroy .trc, MATLAB .mat, and oscilloscopes' CSV and text exports.
    """
    from sidelab.campaigns.import_ import import_traces

    return import_traces(**arguments)
