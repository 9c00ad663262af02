"""Commands that measure traces and analyse them."""

from typing import Any

import click

import sidelab as sl
from sidelab.campaigns.cli import completion, options

_preparing = options.section("Preparing the traces")
_preparation = options.stacked(
    _preparing("--align", is_flag=True, help="Shift each trace to fit the first."),
    _preparing("--align-window", metavar="START:END", help="The samples to fit; by default the middle half."),
    _preparing("--max-shift", type=click.IntRange(0), metavar="SAMPLES", help="By default a quarter trace."),
    _preparing("--warp", type=click.IntRange(1), metavar="RADIUS", help="Align by dynamic time warping."),
    _preparing(
        "--filter",
        "filters",
        metavar="KIND[:VALUE]",
        multiple=True,
        help="lowpass:F, highpass:F, bandpass:F:F (fractions of the sampling rate), average:WIDTH, centre, "
        "rectify or standardize.",
    ),
)
#: Everything in `recording.AnalysisOptions`.
_analysis = options.stacked(options.reader, options.transpose, _preparation, options.campaign)
_model = click.option(
    "--model",
    "--attack",
    "model",
    metavar="NAME",
    shell_complete=completion.models,
    help="One of the target's attacks, or aes-sbox, aes-sbox-distance, aes-sbox-value, aes-last-round or "
    "aes-last-round-distance.",
)
_parts = click.option(
    "--parts", type=click.IntRange(1), metavar="N", help="Only the first N bits, bytes or coefficients."
)
_contrast = click.option(
    "--contrast",
    metavar="NAME",
    shell_complete=completion.contrasts,
    help="What differs between a target's groups: secret or input.",
)
_field = click.option(
    "--field",
    metavar="NAME[:INDEX]",
    help="Label each trace with the weight of this element of a stored value.",
)


@options.command
@options.target
@options.count("How many traces; 100 by default, or one for each of --inputs.")
@click.option("--fresh-secrets", is_flag=True, help="A new secret in every trace, not one for the run.")
@options.campaign
def capture(**arguments: Any) -> Any:
    """Store power traces of a target."""
    return sl.capture(**arguments)


@options.command
@click.argument("source", default="ecc", shell_complete=completion.source)
@click.option(
    "--method",
    default="auto",
    metavar="NAME",
    shell_complete=completion.words("auto", "threshold", "pattern", "cluster", "subtract", "template"),
    help="auto (the default), threshold, pattern, cluster, subtract or template; or a target's own attack.",
)
@options.count("Traces of each key to average. By default one, or all that are stored.")
@click.option("--keys", type=int, help="Attack this many keys, for a rate of success.")
@click.option("--search", type=int, default=1 << 24, help="The most candidates to try; 2^24 by default.")
@click.option("--segments", type=int, help="A trace is this many equal parts, one for each bit.")
@click.option("--bits", type=int, help="The scalar's length, roughly. By default the curve's, or 256.")
@click.option("--public", metavar="FILE", help="JSON with curve, Px, Py, Rx and Ry, to verify against.")
@click.option("--secret", metavar="HEX", help="The true scalar, for scoring only.")
@click.option("--align", is_flag=True, help="Shift the traces onto the first before averaging them.")
@click.option("--profile", metavar="SOURCE", help="Traces with known keys, for --method template.")
@click.option("--profile-secret", metavar="HEX", help="The scalar of a profiling file.")
@click.option("--channel", metavar="NAME", help="The scope's channel, or the array in the file.")
@options.campaign
def spa(**arguments: Any) -> Any:
    """Read a key from one power trace. SOURCE is a target (ecc by default), a run folder or a trace file."""
    return sl.spa(**arguments)


@options.command
@options.source
@options.count("The most traces to use.")
@_model
@_parts
@_analysis
def cpa(**arguments: Any) -> Any:
    """Recover a key by correlation, from a target, a run folder or a trace file."""
    return sl.cpa(**arguments)


@options.command
@options.source
@options.count("Traces of a t-test, in both groups together. A target starts with 1,024 and may take more.")
@click.option("--order", type=click.IntRange(1, 3), default=1, help="Test up to this statistical order.")
@_contrast
@click.option("--keep-traces", is_flag=True, help="Store a target's traces, and not only their sums.")
@_analysis
def tvla(**arguments: Any) -> Any:
    """Test for leakage with Welch's t-test. SOURCE is a target, a run folder, or a file with --groups."""
    return sl.tvla(**arguments)


@options.command
@options.source
@options.count("How many traces.")
@_model
@_parts
@_field
@_analysis
def snr(**arguments: Any) -> Any:
    """Find where traces depend on a known value. That is --labels, a --field, or a --model's values."""
    return sl.snr(**arguments)


@options.command
@options.source
@options.count("The most traces to attack.")
@click.option(
    "--profile",
    metavar="SOURCE",
    help="The traces to learn from, which --labels then describes. By default a target's second device, "
    "or the first four fifths of SOURCE.",
)
@click.option("--profile-data", metavar="[NAME=]FILE", multiple=True, help="As --data, for --profile.")
@click.option("--profile-traces", type=click.IntRange(1), metavar="N", help="How many traces to learn from.")
@click.option(
    "--attack-labels", metavar="FILE", help="The true labels of SOURCE beside a --profile, for scoring."
)
@click.option(
    "--points", type=click.IntRange(1, 4096), help="Samples in a template; by default those that leak."
)
@click.option(
    "--dimensions", type=click.IntRange(1), help="LDA dimensions; by default those that hold signal."
)
@_model
@_parts
@_field
@_analysis
def template(**arguments: Any) -> Any:
    """Learn templates on traces whose secret is known, and attack others."""
    return sl.template(**arguments)


@options.command
@options.target
@options.count("Executions of a test, in both groups together. It starts with 2,048 and may take more.")
@_contrast
@click.option("--vcd", metavar="FILE", help="Also write one execution as a waveform.")
@options.stacked(options.experiment, options.generator, options.running)
def locate(**arguments: Any) -> Any:
    """Rank the registers, cycles and source lines that depend on the secret."""
    return sl.locate(**arguments)
