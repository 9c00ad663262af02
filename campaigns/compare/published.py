"""What the papers report of protections like ours, on their own hardware."""

_NOISE_PAPER = "Leveugle, Mkhinini and Maistri, 2018"
#: By protection: the source, and its figures by the keys of a row's `overhead`.
FIGURES = {
    "noise": (_NOISE_PAPER, {"time": "none", "current": "+16%", "energy": "+16%"}),
    "always-add": (_NOISE_PAPER, {"time": "+40%", "current": "none", "energy": "+40%"}),
    "balanced-multiplier": ("Tisserand, 2015, in a binary field", {"time": "under 10%", "luts": "under 10%"}),
}
